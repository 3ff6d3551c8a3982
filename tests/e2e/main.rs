//! Real programs judge the output. Run with `just e2e`: these need root and tests/lab/setup.sh.
//! A test that is too slow for CI is in a module named `long`.

#[path = "../common/mod.rs"]
mod common;
mod lab;
mod released;

mod addons;
mod adopt;
mod appliance_image;
mod appliances;
mod backup_timer;
mod baking;
mod catalog_objects;
mod catalogs;
mod charts;
mod company_ca;
mod compatibility;
mod control_plane;
mod deploy;
mod differential;
mod features;
mod fetch;
mod git;
mod guides;
mod health;
mod imported;
mod interruptions;
mod long;
mod monitoring;
mod nodes;
mod operations;
mod os_images;
mod push;
mod reaching;
mod refusals;
mod release;
mod review;
mod seeding;
mod shipping;
mod support;
mod tools;
mod trial;
mod trial_sites;
mod tutorial;
mod unkind;

/// A test for each of the lab's releases, which calls `$test` with its index.
#[macro_export]
macro_rules! each_minor {
    ($test:ident) => { $crate::each_minor!($test: v1_29 0, v1_30 1, v1_31 2, v1_32 3, v1_33 4, v1_34 5); };
    ($test:ident: $($name:ident $index:literal),*) => {$(
        #[test]
        fn $name() {
            $test($index);
        }
    )*};
}
