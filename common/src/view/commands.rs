//! What an application runs, and what that uses of what it asked for.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::Amount;

/// The most that is shown of one command.
const MAX_SHOWN_BYTES: usize = 4 << 10;

/// Of each task of one stage, or of each executor of one profile of a service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandView {
    pub name: String,
    /// Piped into one another. A job of 0.1.0 has none, nor has a profile that its driver has dropped.
    pub commands: Vec<String>,
    pub request: Option<Amount>,
    /// CPU time over running time, of all that have been measured.
    pub busy_cores: Option<f64>,
    /// Of the task that used most. A service's is not measured.
    pub peak_memory: Option<u64>,
}

/// As one would type them at a shell, and [shortened](shorten).
pub fn command_line(arguments: impl IntoIterator<Item = impl Display>) -> String {
    let quote = |argument: String| {
        let is_plain = |c: char| c.is_alphanumeric() || "-_./:=@%+,".contains(c);
        let is_placeholder = argument.starts_with('{') && argument.trim_matches(['{', '}']).chars().all(is_plain);
        if is_placeholder || (!argument.is_empty() && argument.chars().all(is_plain)) {
            return argument;
        }
        format!("'{}'", argument.replace('\'', r"'\''"))
    };
    shorten(&Vec::from_iter(arguments.into_iter().map(|argument| quote(argument.to_string()))).join(" "))
}

pub fn shorten(command: &str) -> String {
    let shown = &command[..command.floor_char_boundary(MAX_SHOWN_BYTES)];
    if shown.len() < command.len() { format!("{shown}…") } else { shown.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_shell_would_change_is_quoted() {
        let arguments = ["sh", "-c", "echo $A", "", "it's", "{}", "{host}", "--to=a/b.txt"];
        assert_eq!(command_line(arguments), r"sh -c 'echo $A' '' 'it'\''s' {} {host} --to=a/b.txt");
    }

    #[test]
    fn a_long_command_is_cut_between_characters() {
        assert_eq!(shorten(&"€".repeat(MAX_SHOWN_BYTES)), "€".repeat(MAX_SHOWN_BYTES / 3) + "…");
    }
}
