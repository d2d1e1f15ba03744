//! Every number by which sharing is decided.

/// A line that was seen less often has no verdict: a second user with a quarter of it could well have been missed.
pub const MIN_SIGHTINGS: u64 = 10;
/// With fewer ticks on two CPUs at once, sharing had too little chance to show.
pub const MIN_PARALLEL_TICKS: u64 = 30;
/// Of all time. Doubt about a colder line cannot hide anything that a user could measure.
pub const MIN_HOT_SHARE: f64 = 0.01;
/// A plain store seldom stalls where it stands, so a line is hot too if this many samples in 100 witnessed it.
pub const MIN_HOT_PERCENT_OF_SIGHTINGS: u64 = 5;

/// For verdicts from what probes saw.
pub mod probes {
    /// Of an access's probes. Turns of 200 µs show in 5% and turns of 50 µs in 15%, since an interrupt can span a
    /// change of turn. A rival that writes once in 2 µs, which costs a few percent, shows in 25%.
    pub const MIN_FALSE_RATE: f64 = 0.25;
    /// The rate, less this many standard deviations, must still reach `MIN_CERTAIN_FALSE_RATE`. That keeps chance from
    /// lifting turns of 50 µs over the bar in a short run.
    pub const CERTAINTY_DEVIATIONS: f64 = 2.0;
    pub const MIN_CERTAIN_FALSE_RATE: f64 = 0.18;
    /// With fewer probes than this, the standard deviation itself is a guess.
    pub const MIN_FALSE_PROBES: f64 = 10.0;
    /// Only this many probes that found no rival show that the threads take turns.
    pub const MIN_PROBES_FOR_TURNS: f64 = 2.0 * MIN_FALSE_PROBES;
    /// Fewer than this are one-offs, such as the store that ends a run.
    pub const MIN_EVENTS: f64 = 3.0;
    /// A lock's rivals sleep, so true sharing shows less often than it happens.
    pub const MIN_TRUE_RATE: f64 = 0.05;
    /// Of the samples of the processes on the line. Padding a colder line gains nothing that a user could measure.
    pub const MIN_SHARE: f64 = 0.01;
    /// Of a truly shared line's samples. Less is taken for a slow path's own word.
    pub const MIN_SHARE_BESIDE_TRUE: f64 = 0.1;
    /// A line with this share of those samples is in the cache, unless another CPU has taken it.
    pub const MIN_SHARE_OF_CACHED: f64 = 0.05;
    /// Up to this share of the probes, a line still counts as untouched by others. Slow reads are the noisier sign.
    pub const MAX_QUIET_CHANGE_RATE: f64 = 0.01;
    pub const MAX_QUIET_SILENT_RATE: f64 = 0.15;

    /// With this many slow first reads for each write seen, the rivals wait for the stopped thread.
    pub const MIN_SLOW_LOADS_PER_WRITE: u64 = 10;
    /// Of the probes that saw a write, those that saw it on the access's own bytes: under the first, nobody else
    /// writes them, and from the second on they are in common use.
    pub const MAX_OWN_OF_EXCLUSIVE: f64 = 0.03;
    pub const MIN_OWN_OF_SHARED: f64 = 0.1;
    /// Of the written words. One in eight sharded counters is one's own, and is no reason to call the line mixed.
    pub const MIN_OWN_WORDS_OF_TRUE: f64 = 0.3;
    /// Reads of another thread's bytes, for each use of one's own. A ring buffer that reads both indices for each item has
    /// about one, and loses by padding. Atomic adds that gain a quarter by it have 0.4.
    pub const MIN_POLLS_PER_USE: f64 = 0.5;
    /// A range with less of the line's writes than this is set-up, and says nothing of who shares what.
    pub const MIN_SHARE_OF_WRITES: f64 = 0.02;

    /// Threads keep to their bytes if this much of their sightings do, and each is seen often enough to tell.
    pub const MIN_LOYALTY: f64 = 0.8;
    pub const MIN_SIGHTINGS_PER_THREAD: f64 = 3.0;
    /// A rival keeps to its word if it writes in this many rounds of a probe for each word that changes.
    pub const MIN_ROUNDS_PER_WORD: f64 = 2.0;
    /// Where tasks pick any element of a table, padding helps only if so much of the time queues for one line.
    pub const MIN_SHARE_OF_TABLE_LINE: f64 = 0.2;
    /// Of two elements, one's own changes this often only if every task uses both.
    pub const MAX_OWN_OF_PAIR: f64 = 0.75;

    /// While a lock is held its line is quieter, by this factor, than at the lock itself.
    pub const MAX_RATE_UNDER_LOCK: f64 = 0.6;
    /// The C library's largest lock, `pthread_rwlock_t`.
    pub const LOCK_BYTES: u8 = 56;
    /// Where glibc's mutex keeps its kind, which it reads before it takes the lock.
    pub const MUTEX_KIND_OFFSET: u8 = 16;
    /// The code that does both lies this close together.
    pub const LOCK_CODE_BYTES: u64 = 512;

    /// Over all the lines that one instruction uses. Pooled evidence is indirect, so it takes twice as much.
    pub const MIN_POOLED_PROBES: f64 = 2.0 * MIN_FALSE_PROBES;
    /// A line with more uses than this has probes enough to be judged alone.
    pub const MAX_POOLED_USES: usize = 64;
    /// About what a line takes to come from another core, which bounds how often a stalled CPU can have got it.
    pub const HANDOFF_NS: f64 = 60.0;
}

/// For verdicts from samples that met in one time slot, where an input has no probes.
pub mod slots {
    /// Threads that start or end together meet in a window or two, whatever they do in between.
    pub const MIN_WINDOWS: u32 = 3;
    /// One or two meetings can be the edge of a turn.
    pub const MIN_MEETINGS: f64 = 3.0;
    /// A lack of meetings says something only where chance predicts this many.
    pub const MIN_EXPECTED_MEETINGS: f64 = 2.0 * MIN_MEETINGS;
    /// Of the samples of the processes on the line. Padding a colder line gains nothing that a user could measure.
    pub const MIN_SHARE: f64 = 0.01;
    /// Of the meetings that chance predicts. Independent threads have all of them, and threads that take turns only
    /// those at a change of turn. The gap between the two numbers is left undecided.
    pub const MIN_CONCURRENT_RATIO: f64 = 0.6;
    pub const MAX_APART_RATIO: f64 = 0.25;
    /// Longer slots hold several of a scheduler's turns, so threads that take turns would seem to meet.
    pub const MAX_SLOT_NS: u64 = 12_000_000;
    /// Two threads' sightings of one range meet about once for this many pairs of them in a window. Where that predicts
    /// no meeting, the range is unclear: it may be truly shared.
    pub const PAIRS_PER_MEETING: u64 = 16;
    /// If more of the writes are to unclear ranges, the line may be part of a table that all threads update.
    pub const MIN_WRITES_PER_UNCLEAR: u64 = 10;
    /// A range with this much of its sightings from one thread is that thread's, though a monitor reads it now and then.
    pub const MIN_PERCENT_OF_OWNER: u64 = 95;
    /// A range gains from moving away only if most of its sightings are by threads with no other business on the line.
    pub const MIN_PERCENT_OF_BYSTANDERS: u64 = 80;
}

/// For `--confirm` and `watch`.
pub mod watchpoints {
    /// Each hit traps, so a line that has not been seen to change hands is watched for no longer than this in all.
    pub const MAX_ARMED_NS: u64 = 60_000_000;
    /// For the same reason, so few lines are watched in each round.
    pub const MAX_SUSPECTS: usize = 4;
    /// Fewer hits fell in a pause, or on the wrong words.
    pub const MIN_HITS: u64 = 100;
    /// A kind of handoff is frequent from this many, and one in this many hits. Threads that run together hand over at
    /// about every other hit.
    pub const MIN_HANDOFFS: u64 = 20;
    pub const MAX_HITS_PER_HANDOFF: u64 = 20;
    /// A monitor's reads overlap now and then. With this many disjoint handoffs for each, padding still helps.
    pub const MIN_DISJOINT_PER_OVERLAPPING: u64 = 50;
    /// With more hits than this for each handoff, the threads take turns.
    pub const MIN_HITS_PER_TURN: u64 = 100;
}

pub mod gaps {
    /// Ordinary programs hide under a tenth of their samples, spread thin. More is a sign of a hot loop that is not seen.
    pub const MIN_HIDDEN_SHARE_OF_THREAD: f64 = 0.125;
    /// Fewer are start-up, in a thread that hardly ran.
    pub const MIN_HIDDEN_SAMPLES: u64 = 10;
    /// Hidden samples cast doubt on a line if there are this many for each of its sightings.
    pub const MIN_HIDDEN_PER_SIGHTING: f64 = 0.1;
}
