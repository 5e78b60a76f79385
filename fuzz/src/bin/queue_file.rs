//! Any text is refused in one line, or gives queues that the scheduler can use.

#![no_main]

use hearth_master::queue_file::parse;
use hearth_master::scheduler::{Scheduler, SchedulerOptions};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = str::from_utf8(bytes) else { return };
    match parse(text) {
        Ok(file) => {
            file.warnings.iter().for_each(|warning| assert_is_one_line(warning));
            let scheduler = Scheduler::new(SchedulerOptions::default(), file.config);
            scheduler.check_invariants();
            scheduler.queues().iter().for_each(|queue| assert_is_one_line(&queue.name));
        }
        Err(problem) => {
            assert!(problem.starts_with("line "), "{problem:?}");
            assert_is_one_line(&problem);
        }
    }
});

fn assert_is_one_line(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?}");
}
