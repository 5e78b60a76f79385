//! Links the binary so that it starts quickly: at a fixed address, and with one shared library less.
//!
//! The loader relocates a position-independent program in every process, into pages that no other process shares. For
//! Hearth that is a large part of an executor's memory, and of the time to start a command, a keeper or a driver.
//! Libraries, heap and stack still go to random addresses.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // A static build has its own link mode, which this flag would undo.
    let is_static = env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|features| features.contains("crt-static"));
    if env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu") && !is_static {
        println!("cargo::rustc-link-arg-bins=-no-pie");
        // The unwinder, which is all that Rust takes from libgcc_s. Loading that is a twentieth of a short command.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
