//! The same bytes from every build of kubebale, and from the shortcut of a second build.

use crate::common::*;

#[test]
fn the_pinned_digest_holds_on_any_number_of_threads() {
    pinned::holds("RAYON_NUM_THREADS=1 kubebale");
    pinned::holds("RAYON_NUM_THREADS=5 kubebale");
}

#[test]
fn a_second_build_notices_a_change_of_the_same_size_and_time() {
    let project = pinned::project();
    let build = || {
        project
            .sh("kubebale build --public > /dev/null; stat -c '%n %i' result/*-base-*")
            .ok()
    };
    let first = build();
    assert_eq!(build(), first, "an unchanged archive is kept");
    project.sh("cp -p tool before; printf X | dd of=tool bs=1 seek=99999 conv=notrunc; touch -r before tool").ok();
    assert_ne!(build().split(' ').next(), first.split(' ').next());
    project.run("build --public --check").ok();
}
