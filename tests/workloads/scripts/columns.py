# Two functions use the same loop of numpy's, each on an array of its own, whose address it prints.
import sys, time
import numpy

left, right = numpy.ones((2048, 2048)), numpy.ones((2048, 2048))

def sum_left():
    for column in range(0, 2048, 8):
        left[:, column].sum()

def sum_right():
    for column in range(0, 2048, 8):
        right[:, column].sum()

for name, array in ("sum_left", left), ("sum_right", right):
    print(f"fact {name} {array.ctypes.data:x} {array.nbytes:x}", flush=True)
print("ready", file=sys.stderr, flush=True)
end = time.time() + 150
while time.time() < end:
    sum_left()
    sum_right()
