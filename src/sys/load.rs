//! How busy this machine is.

use std::fmt;

/// With this many tasks for each processor, even a healthy program misses its time limits.
const HIGH: f64 = 4.0;

#[derive(Clone, Copy)]
pub struct Load {
    /// The tasks that ran, or waited for a processor or a disk, on average over the last minute.
    tasks: f64,
    processors: u32,
}

impl Load {
    pub fn read() -> Option<Self> {
        let read = |path| std::fs::read_to_string(path).ok();
        Self::parse(&read("/proc/loadavg")?, &read("/proc/stat")?)
    }

    /// The average is the whole kernel's, so all its processors count, and not only those of this cgroup.
    pub fn parse(loadavg: &str, stat: &str) -> Option<Self> {
        let numbers = stat.lines().filter_map(|line| line.strip_prefix("cpu"));
        let processors = numbers.filter(|rest| !rest.starts_with(' ')).count();
        Some(Self {
            tasks: loadavg.split(' ').next()?.parse().ok()?,
            processors: processors.max(1).try_into().ok()?,
        })
    }

    pub fn is_high(self) -> bool {
        self.tasks >= HIGH * f64::from(self.processors)
    }
}

impl fmt::Display for Load {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tasks, processors } = self;
        write!(out, "a load of {tasks:.1} on {processors} processor(s)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_is_high_only_for_the_number_of_processors() {
        let two = "cpu  1 2\ncpu0 1 1\ncpu1 0 1\nctxt 5\n";
        let load = Load::parse("52.31 9.00 1.00 4/190 1408\n", two).unwrap();
        assert_eq!(load.to_string(), "a load of 52.3 on 2 processor(s)");
        assert!(load.is_high());
        assert!(!Load::parse("52.31 9", &two.repeat(8)).unwrap().is_high());
        assert!(Load::parse("", two).is_none());
    }
}
