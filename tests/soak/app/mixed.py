"""Does what the event says, and tells whether it found anything that another request left."""

import ctypes
import os
import threading
import time

seen = []


def handler(event):
    left = [*seen, *os.listdir("/tmp")] if event["do"] == "litter" else list(seen)
    seen.append(event["token"])
    match event["do"]:
        case "litter":
            with open(f"/tmp/{event['token']}", "w") as file:
                file.write("left")
            threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        case "raise":
            raise KeyError(event["token"])
        case "crash":
            ctypes.memset(8, 0, 1)
        case "spin":
            while True:
                pass
        case "sleep":
            time.sleep(0.005)
        case "hoard":
            while True:
                seen.append(b"x" * (1 << 20))
        case "fork":
            if not (child := os.fork()):
                os._exit(7)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    return {**event, "left": left}
