//! The committed catalogs are what the real binaries give.

use std::fs;
use std::process::Command;

use crate::common::{KUBEBALE, ROOT, run};
use crate::lab::{RELEASES, binaries};

#[test]
fn regenerated_catalogs_equal_the_committed_ones() {
    for release in RELEASES {
        let (minor, _) = release.rsplit_once('.').unwrap();
        // Without a network, which the command must not need.
        let made = run(Command::new("unshare")
            .args(["-n", KUBEBALE, "catalog"])
            .arg(binaries(release)))
        .ok();
        let committed = fs::read_to_string(format!("{ROOT}/schema/catalog/{minor}.json")).unwrap();
        let difference = made
            .lines()
            .zip(committed.lines())
            .find(|(made, committed)| made != committed);
        assert!(made == committed, "{minor} differs first at {difference:?}");
    }
}
