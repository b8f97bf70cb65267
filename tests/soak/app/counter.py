calls = []


def handler(event):
    calls.append(event)
    return [len(calls), calls[0]]
