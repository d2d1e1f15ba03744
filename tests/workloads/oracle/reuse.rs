// Blocks that hold one type after another. Each type only ever uses one field, at an offset of its own in an aligned
// block, so an address says which name is right. Its cold twin has the same code, and never runs.
//
// A test appends a call of `plan!`, which gives each type the way in which its code reaches it, and a second type.
use std::alloc::{Layout, alloc_zeroed};
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

trait Work {
    fn work(&self);
    fn word(&self) -> &AtomicU64;
}

macro_rules! add {
    ($word:expr) => {
        for _ in 0..300 {
            $word.fetch_add(1, SeqCst);
        }
    };
}

macro_rules! define {
    ($name:ident $field:ident) => {
        define!($name $field: f0 f1 f2 f3 f4 f5 f6 f7 f8 f9 f10 f11 f12 f13 f14 f15 f16 f17 f18 f19 f20 f21 f22 f23 f24
            f25 f26 f27 f28 f29 f30 f31);
    };
    ($name:ident $field:ident: $($all:ident)*) => {
        #[repr(C, align(256))]
        struct $name { $($all: AtomicU64),* }

        impl $name {
            #[inline(never)]
            fn typed(&self) { add!(self.$field) }

            #[inline(always)]
            fn inlined(&self) { add!(self.$field) }
        }

        impl Work for $name {
            #[inline(never)]
            fn work(&self) { add!(self.$field); add!(self.$field) }

            #[inline(always)]
            fn word(&self) -> &AtomicU64 { &self.$field }
        }
    };
}

#[inline(never)]
fn add_to(word: &AtomicU64) {
    add!(word)
}

#[inline(never)]
fn generic<T: Work>(own: &T) {
    add!(own.word());
    black_box(0u8);
}

fn fresh<T>() -> Box<T> {
    black_box(unsafe { Box::from_raw(alloc_zeroed(Layout::new::<T>()).cast()) })
}

macro_rules! phase {
    (TYPED $own:ident $cold:ident $other:ident $arena:ident) => {{ let own = fresh::<$own>(); own.typed() }};
    (INLINE $own:ident $cold:ident $other:ident $arena:ident) => { fresh::<$own>().inlined() };
    (HELPER $own:ident $cold:ident $other:ident $arena:ident) => {{ let own = fresh::<$own>(); add_to(own.word()) }};
    (TWIN $own:ident $cold:ident $other:ident $arena:ident) => {{
        if black_box(false) { fresh::<$cold>().typed() }
        let own = fresh::<$own>();
        own.typed()
    }};
    (TWIN_OF_UNTYPED $own:ident $cold:ident $other:ident $arena:ident) => {{
        if black_box(false) { fresh::<$cold>().typed() }
        unsafe { &*($arena as *const $own) }.typed()
    }};
    (UNTYPED $own:ident $cold:ident $other:ident $arena:ident) => {{
        if black_box(false) { generic(&*fresh::<$cold>()) }
        generic(unsafe { &*($arena as *const $own) })
    }};
    (INDIRECT $own:ident $cold:ident $other:ident $arena:ident) => {{
        let own: Box<dyn Work> = if black_box(false) { fresh::<$cold>() } else { fresh::<$own>() };
        black_box(&own).work()
    }};
    (HELD $own:ident $cold:ident $other:ident $arena:ident) => {{
        let held = black_box(vec![fresh::<$own>()]);
        held.iter().for_each(|own| own.inlined())
    }};
    (ALIAS $own:ident $cold:ident $other:ident $arena:ident) => {{
        let alias = unsafe { &*($arena as *const $other) };
        unsafe { &*($arena as *const $own) }.typed();
        if black_box(false) { alias.typed() }
    }};
    (ALIAS_INLINE $own:ident $cold:ident $other:ident $arena:ident) => {{
        let alias = unsafe { &*($arena as *const $other) };
        unsafe { &*($arena as *const $own) }.inlined();
        if black_box(false) { alias.typed() }
    }};
    (ALIAS_BESIDE $own:ident $cold:ident $other:ident $arena:ident) => {{
        let alias = unsafe { &*($arena as *const $other) };
        let own = unsafe { &*($arena as *const $own) };
        add!(own.word());
        if black_box(false) { alias.typed() }
    }};
    (BRANCHES $own:ident $cold:ident $other:ident $arena:ident) => {
        for _ in 0..300 {
            match black_box(0) {
                1 => { let before = unsafe { &*($arena as *const $cold) }; before.word().fetch_add(1, SeqCst); }
                0 => { let own = unsafe { &*($arena as *const $own) }; own.word().fetch_add(1, SeqCst); }
                _ => {}
            }
        }
    };
    (IN_TURN $own:ident $cold:ident $other:ident $arena:ident) => {{
        unsafe { &*($arena as *const $other) }.inlined();
        unsafe { &*($arena as *const $own) }.inlined()
    }};
}

macro_rules! plan {
    ($($way:ident $own:ident $cold:ident $field:ident $other:ident;)*) => {
        $(define!($cold $field); define!($own $field);)*
        const PHASES: &[fn(usize)] = &[$({
            fn run(arena: usize) {
                // Most functions that call others have a constant of their own, as for a panic.
                black_box(stringify!($own));
                phase!($way $own $cold $other arena)
            }
            run
        }),*];
    };
}

fn main() {
    let arena = unsafe { alloc_zeroed(Layout::from_size_align(256, 256).unwrap()) } as usize;
    let mut state: u64 = std::env::args().nth(1).unwrap().parse().unwrap();
    let start = std::time::Instant::now();
    // A phase lasts from microseconds to most of a window.
    while start.elapsed().as_secs() < 150 {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        for _ in 0..1 << ((state >> 56) % 12) {
            black_box(PHASES[(state >> 32) as usize % PHASES.len()])(arena);
        }
    }
}
