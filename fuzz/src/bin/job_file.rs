//! Any text is accepted as a job file, or refused in words that cannot steer a terminal. No file is read, and
//! nothing runs.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = str::from_utf8(bytes) else { return };
    if let Err(message) = hearth_client::check_text(text) {
        assert!(message.starts_with("error"), "{message:?}");
        assert!(!message.contains(|character: char| character.is_control() && character != '\n'), "{message:?}");
    }
});
