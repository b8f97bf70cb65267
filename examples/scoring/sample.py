"""Makes up an applicant to score. A handler may also take Lambda's (event, context)."""

import random


def handler(event, context):
    print("request", context.aws_request_id)
    return {"income": random.randrange(20, 120), "debt": random.randrange(50)}
