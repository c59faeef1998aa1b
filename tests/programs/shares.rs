// SPDX-License-Identifier: GPL-2.0-or-later
// Like shares.c, with c in a thread, and the loop in an inlined method of a generic type.
#[inline(always)]
fn black_box<T>(value: T) -> T {
    let value = std::mem::ManuallyDrop::new(value);
    unsafe { std::ptr::read_volatile(&*value) }
}

extern "C" {
    fn clock() -> i64;
}

struct Mill<T>(Vec<T>);

impl<T: Copy> Mill<T> {
    #[inline(always)]
    fn turn(&self) {
        for i in 0..200_000 {
            black_box(self.0[i % 64]);
        }
    }
}

#[inline(never)]
fn spin(ms: i64) {
    let mill = Mill(black_box(vec![1u64; 64]));
    let end = unsafe { clock() } + ms * 1000;
    while unsafe { clock() } < end {
        mill.turn();
    }
}

#[inline(never)]
fn b() {
    spin(black_box(240));
    black_box(1);
}

#[inline(never)]
fn a() {
    b();
    black_box(2);
}

#[inline(never)]
fn c() {
    spin(black_box(80));
    black_box(3);
}

fn main() {
    a();
    std::thread::spawn(c).join().unwrap();
    println!("done");
}
