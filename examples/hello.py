"""The smallest function: wallet run examples/hello.py --input '{"name": "Ada"}'"""


def handler(event):
    print("greeting", event)  # `wallet run` shows this; once deployed, nobody reads it
    return {"greeting": f"Hello, {event.get('name', 'world')}!"}
