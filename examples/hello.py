"""The smallest function: wallet run examples/hello.py --input '{"name": "Ada"}'"""


def handler(event):
    print("greeting", event)  # goes to the caller, inside the sealed reply
    return {"greeting": f"Hello, {event.get('name', 'world')}!"}
