// Workers add to neighbouring elements of one SharedArrayBuffer, each from a function of its own.
const { Worker, isMainThread, workerData } = require('worker_threads');

function countLeft(cells) { for (let i = 0; i < 2e9; i++) Atomics.add(cells, 32, 1); }
function countRight(cells) { for (let i = 0; i < 2e9; i++) Atomics.add(cells, 33, 1); }

if (isMainThread) {
  const shared = new SharedArrayBuffer(512);
  for (const side of [0, 1]) new Worker(__filename, { workerData: { shared, side } });
} else {
  [countLeft, countRight][workerData.side](new Int32Array(workerData.shared));
}
