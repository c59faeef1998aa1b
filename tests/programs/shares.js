// SPDX-License-Identifier: GPL-2.0-or-later
// Like shares.c. Each function is called often, so that V8 compiles it.
let sink = 0;

function spin(turns) {
  for (let i = 0; i < turns; i++) sink = (sink * 31 + i) | 0;
}

function b() { spin(30000); }
function a() { b(); }
function c() { spin(10000); }

function main() {
  const start = process.cpuUsage();
  while (process.cpuUsage(start).user < 150000) {
    for (let i = 0; i < 10; i++) { a(); c(); }
  }
}

main();
console.log(process.pid);
