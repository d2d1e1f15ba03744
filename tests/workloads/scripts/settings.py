# On free-threaded Python, threads only read one object, and fight over its reference count.
import threading, time

class Settings:
    def __init__(self):
        self.level = 3

def poll(box, end):
    while time.time() < end:
        for _ in range(1_000_000):
            level = box[0].level

shared = Settings()
for _ in range(2):
    threading.Thread(target=poll, args=([shared], time.time() + 150)).start()
