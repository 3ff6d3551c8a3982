//! Tests take turns at running a cluster. Several at once would starve each other of CPU, and lose leases for that
//! reason alone.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
    static WAITED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub struct Turn {
    _guard: MutexGuard<'static, ()>,
}

impl Turn {
    pub fn take() -> Self {
        assert!(!HAS_TURN.replace(true), "this test runs a cluster already");
        let asked = Instant::now();
        let _guard = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        WAITED.set(WAITED.get() + asked.elapsed());
        set_niceness(0);
        Self { _guard }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        HAS_TURN.set(false);
    }
}

/// Until its turn, this test builds with only the CPU that another's cluster leaves over.
pub fn give_way() {
    if let Err(TryLockError::WouldBlock) = ONE_AT_A_TIME.try_lock() {
        set_niceness(19);
    }
}

/// How long this thread has waited for its turns.
pub fn waited() -> Duration {
    WAITED.get()
}

/// On Linux, this holds for the calling thread and for the programs that it starts.
fn set_niceness(niceness: i32) {
    rustix::process::setpriority_process(None, niceness).unwrap();
}
