//! Cleans up when a signal ends the process, since no destructor runs then.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

/// SIGPIPE is not among them: Rust ignores it, so a closed pipe is an error like any other.
const SIGNALS: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

struct Cleanup {
    removals: BTreeMap<PathBuf, fn(&Path)>,
    /// How many calls of [`deferred`] are under way.
    deferrals: usize,
}

static CLEANUP: Mutex<Cleanup> = Mutex::new(Cleanup {
    removals: BTreeMap::new(),
    deferrals: 0,
});

/// The signal that was received, or 0. Signals are caught only once this is used, since that takes a thread and
/// the sandbox's first process may have none.
static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(listen);

fn listen() -> Arc<AtomicUsize> {
    let received = Arc::new(AtomicUsize::new(0));
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let Ok(mut signals) = Signals::new([0; 0]) else {
        return received;
    };
    let handle = signals.handle();
    let listener = thread::Builder::new().spawn(move || {
        for (earlier, signal) in signals.forever().enumerate() {
            let cleanup = cleanup();
            // A second signal does not wait for work that may hang.
            if cleanup.deferrals == 0 || earlier > 0 {
                cleanup.end(signal);
            }
        }
    });
    // Without a listener, a signal keeps its default, and the next run cleans up.
    for signal in SIGNALS {
        if listener.is_ok() && !is_ignored(&status, signal) {
            let number = signal.unsigned_abs() as usize;
            drop(signal_hook::flag::register_usize(
                signal,
                received.clone(),
                number,
            ));
            drop(handle.add_signal(signal));
        }
    }
    received
}

/// A signal that the caller ignores, as `nohup` does, must not end the command.
fn is_ignored(status: &str, signal: i32) -> bool {
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| (mask >> (signal - 1)) & 1 == 1)
}

fn cleanup() -> MutexGuard<'static, Cleanup> {
    CLEANUP.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cleanup {
    /// The lock stays held, so no other thread can make or publish a path meanwhile.
    fn end(&self, signal: i32) -> ! {
        for (path, remove) in &self.removals {
            remove(path);
        }
        // A container's first process cannot be ended by a signal of its own.
        if std::process::id() != 1 {
            drop(signal_hook::low_level::emulate_default_handler(signal));
        }
        std::process::exit(128 + signal)
    }

    fn end_if_interrupted(&self) {
        let signal = i32::try_from(RECEIVED.load(Ordering::SeqCst)).unwrap_or_default();
        if signal != 0 && self.deferrals == 0 {
            self.end(signal);
        }
    }
}

/// Runs `work` either whole or not at all: a signal that comes meanwhile takes effect afterwards.
pub fn deferred<T>(work: impl FnOnce() -> T) -> T {
    struct Deferral;
    impl Drop for Deferral {
        fn drop(&mut self) {
            let mut cleanup = cleanup();
            cleanup.deferrals -= 1;
            cleanup.end_if_interrupted();
        }
    }
    let _deferral = {
        let mut cleanup = cleanup();
        cleanup.end_if_interrupted();
        cleanup.deferrals += 1;
        Deferral
    };
    work()
}

pub(super) fn remove_on_signal(path: &Path, remove: fn(&Path)) {
    cleanup().removals.insert(path.to_owned(), remove);
}

pub(super) fn forget(path: &Path) {
    cleanup().removals.remove(path);
}
