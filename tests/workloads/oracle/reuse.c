// Blocks that hold one type after another, as C or as C++. Type Tk only ever uses its field fk, at offset 8k of an
// aligned block, so an address says which name is right. Coldk has the same code as Tk, and never runs.
//
// A test defines PLAN, with a line `TYPE(WAY, K, OTHER)` for each type: how its code reaches it, and a second type.
#include <stdlib.h>
#include <time.h>

#define BLOCK_BYTES 256
#define OWN __attribute__((noinline))
#define INLINED static inline __attribute__((always_inline))
#define ADD_ONCE(word) __atomic_fetch_add(&(word), 1, __ATOMIC_SEQ_CST)
#define ADD(word) for (int i = 0; i < 300; i++) ADD_ONCE(word)
#define FIELDS long f1, f2, f3, f4, f5, f6, f7, f8, f9, f10, f11, f12, f13, f14, f15, f16, f17, f18, f19, f20, f21, \
    f22, f23, f24, f25, f26, f27, f28, f29, f30, f31

static volatile int never;
static void *volatile arena, *volatile escaped;

static OWN void *fresh(void) {
    return escaped = aligned_alloc(BLOCK_BYTES, BLOCK_BYTES);
}

static OWN void add_to(long *word) {
    ADD(*word);
}

#ifdef __cplusplus
#include <memory>
#include <new>
struct Base {
    virtual void work() = 0;
};
#define STRUCT(name, k) struct name : Base { FIELDS; OWN void work() override { ADD(f##k); } }
#define MAKE(name, block) new (block) name
#else
#define STRUCT(name, k) struct name { void (*work)(void *); FIELDS; }
#define MAKE(name, block) (struct name *)(block)
#endif

#define TYPE(way, k, other) \
    STRUCT(T##k, k); \
    STRUCT(Cold##k, k); \
    static OWN void cold_##k(struct Cold##k *own) { ADD(own->f##k); } \
    static OWN void typed_##k(struct T##k *own) { ADD(own->f##k); } \
    OWN void exported_##k(struct T##k *own) { ADD(own->f##k); ADD(own->f##k); } \
    static OWN void untyped_##k(void *own) { ADD(((struct T##k *)own)->f##k); escaped = own; } \
    INLINED void inlined_##k(struct T##k *own) { ADD(own->f##k); }
PLAN
#undef TYPE

#define IN_FRESH(k, use) struct T##k *own = MAKE(T##k, fresh()); use; free(own)
#define TYPED(k, other) IN_FRESH(k, exported_##k(own))
#define UNTYPED(k, other) IN_FRESH(k, untyped_##k(own))
#define INLINE(k, other) IN_FRESH(k, inlined_##k(own))
#define HELPER(k, other) IN_FRESH(k, add_to(&own->f##k))
#define TWIN(k, other) if (never) cold_##k(MAKE(Cold##k, arena)); IN_FRESH(k, typed_##k(own))
#define TWIN_OF_UNTYPED(k, other) if (never) cold_##k(MAKE(Cold##k, arena)); typed_##k((struct T##k *)arena)
// The caller knows the block under another type too.
#define ALIASED(k, other, use) \
    void *block = arena; \
    struct T##other *alias = (struct T##other *)block; \
    use; \
    if (never) exported_##other(alias)
#define ALIAS(k, other) ALIASED(k, other, exported_##k((struct T##k *)block))
#define ALIAS_INLINE(k, other) ALIASED(k, other, inlined_##k((struct T##k *)block))
#define ALIAS_BESIDE(k, other) ALIASED(k, other, struct T##k *own = (struct T##k *)block; ADD(own->f##k))
#define IN_TURN(k, other) \
    void *block = arena; \
    { struct T##other *first = (struct T##other *)block; ADD(first->f##other); } \
    { struct T##k *second = (struct T##k *)block; ADD(second->f##k); }
// The branches have the same code, which a compiler keeps once.
#define BRANCHES(k, other) \
    for (int i = 0; i < 300; i++) { \
        int kind = never; \
        if (kind == 1) { struct Cold##k *before = (struct Cold##k *)arena; ADD_ONCE(before->f##k); } \
        else if (kind == 0) { struct T##k *own = (struct T##k *)arena; ADD_ONCE(own->f##k); } \
        else if (kind == 7) { struct Cold##k *after = (struct Cold##k *)arena; ADD_ONCE(after->f##k); } \
    }
#ifdef __cplusplus
#define INDIRECT(k, other) \
    if (never) escaped = MAKE(Cold##k, arena); \
    IN_FRESH(k, Base *volatile base = own; base->work())
#define HELD(k, other) std::unique_ptr<T##k, void (*)(void *)> own(MAKE(T##k, fresh()), free); ADD(own->f##k)
#else
#define INDIRECT(k, other) IN_FRESH(k, *(void (*volatile *)(void *))own = untyped_##k; own->work(own))
#define HELD(k, other) static struct { struct T##k *volatile own; } holder; holder.own = fresh(); ADD(holder.own->f##k); free(holder.own)
#endif

#define TYPE(way, k, other) static OWN void phase_##k(void) { way(k, other); }
PLAN
#undef TYPE

int main(int count, char **arguments) {
#define TYPE(way, k, other) phase_##k,
    void (*phases[])(void) = {PLAN};
    arena = fresh();
    srand(atoi(arguments[1]));
    // A phase lasts from microseconds to most of a window.
    while (clock() < 150L * CLOCKS_PER_SEC) {
        void (*phase)(void) = phases[rand() % (sizeof phases / sizeof *phases)];
        for (int round = 1 << rand() % 12; round > 0; round--) phase();
    }
}
