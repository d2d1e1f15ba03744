// Nearly all the time is in a builtin that keeps no frame, and that only `inner` calls. Run it with no inlining.
const shapes = Array.from({ length: 40 }, (_, i) => ({ ['key' + i]: 1, size: i }));

function inner(list) {
  let sum = 0;
  for (let round = 0; round < 2000; round++) for (let i = 0; i < list.length; i++) sum += list[i].size;
  return sum;
}

function outer(rounds) {
  for (let round = 0; round < rounds; round++) inner(shapes);
}

for (let round = 0; round < 300; round++) outer(1);
console.error('ready');
for (const end = Date.now() + 150e3; Date.now() < end;) outer(100);
