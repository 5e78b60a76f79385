//! Which of the submitter's variables a job takes along.

use std::collections::BTreeSet;
use std::{env, fs};

use hearth_common::model::environment::{Environment, Surroundings};
use hearth_common::text::OsText;

/// They describe this very process, and would be untrue of a task. So would `HEARTH_*`.
const OF_THE_PROCESS: [&str; 8] =
    ["_", "BASHOPTS", "CUDA_VISIBLE_DEVICES", "OLDPWD", "PWD", "SHELLOPTS", "SHLVL", "TMPDIR"];
/// They name a terminal, a screen or a socket of this login, which a task may outlive or be far from.
const OF_THE_SESSION: [&str; 15] = [
    "COLUMNS",
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "GPG_TTY",
    "HOSTNAME",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "LINES",
    "MAIL",
    "NOTIFY_SOCKET",
    "SESSION_MANAGER",
    "STY",
    "WAYLAND_DISPLAY",
    "WINDOWID",
    "XDG_RUNTIME_DIR",
];
const SESSION_PREFIXES: [&str; 6] = ["SSH_", "TMUX", "VSCODE_", "XDG_SEAT", "XDG_SESSION_", "XDG_VTNR"];
/// A credential has one of these between the underscores of its name.
const CREDENTIAL_WORDS: [&str; 11] =
    ["AUTH", "AUTHORIZATION", "COOKIE", "CREDS", "JWT", "KEY", "KRB5CCNAME", "PASS", "PAT", "PWD", "XAUTHORITY"];
/// Or a word that ends in one of these, as `PGPASSWORD` does and `TOKENIZERS_PARALLELISM` does not.
const CREDENTIAL_ENDINGS: [&str; 11] = [
    "ACCESSKEY",
    "APIKEY",
    "CREDENTIAL",
    "CREDENTIALS",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "SECRET",
    "SECRETKEY",
    "SECRETS",
    "TOKEN",
];
const LOCALE_CATEGORIES: [&str; 11] = [
    "LC_ADDRESS",
    "LC_CTYPE",
    "LC_IDENTIFICATION",
    "LC_MEASUREMENT",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NAME",
    "LC_NUMERIC",
    "LC_PAPER",
    "LC_TELEPHONE",
    "LC_TIME",
];

/// Those of this process. `export` is `--export-env`, if it was given.
pub(super) fn of_this_process(export: Option<bool>) -> Surroundings {
    let variables = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, OsText::from(value))));
    Surroundings { umask: umask(), ..choose(variables, export) }
}

fn choose(variables: impl Iterator<Item = (String, OsText)>, export: Option<bool>) -> Surroundings {
    let (mut chosen, mut withheld) = (Environment::default(), BTreeSet::new());
    for (name, value) in variables {
        if export == Some(false) || name.starts_with("HEARTH_") || OF_THE_PROCESS.contains(&name.as_str()) {
            continue;
        }
        if export.is_none() && is_credential(&name, &value) {
            withheld.insert(name);
        } else if export.is_some() || !is_of_the_session(&name) {
            chosen.0.insert(name, value);
        }
    }
    Surroundings { variables: chosen, withheld, ..Surroundings::default() }
}

fn is_of_the_session(name: &str) -> bool {
    OF_THE_SESSION.contains(&name) || SESSION_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn is_credential(name: &str, value: &OsText) -> bool {
    let is_telling =
        |word: &str| CREDENTIAL_WORDS.contains(&word) || CREDENTIAL_ENDINGS.iter().any(|end| word.ends_with(end));
    name.to_ascii_uppercase().split(|c: char| !c.is_ascii_alphanumeric()).any(is_telling) || has_password(value)
}

/// As in `postgres://user:password@host/db`.
fn has_password(value: &OsText) -> bool {
    let names_one = |rest: &str| {
        let authority = rest.split(['/', ' ', '?']).next().unwrap_or_default();
        authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
    };
    value.as_bytes().contains(&b'@') && value.to_string().split("://").skip(1).any(names_one)
}

/// The system call that reads it also sets it, which other threads of a program would feel.
fn umask() -> Option<u32> {
    let status = fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok())
}

/// Has `sort`, `join` and `comm` compare bytes, as the shuffle does, unless `own` says how to collate. The rest of
/// the locale stays.
pub(super) fn collate_bytewise(own: &mut Environment, inherited: &Environment) {
    if own.0.contains_key("LC_COLLATE") || own.0.contains_key("LC_ALL") {
        return;
    }
    own.0.insert("LC_COLLATE".to_owned(), "C".into());
    // It would beat LC_COLLATE, so the other categories take its value. An empty one counts as unset.
    if let Some(all) = inherited.0.get("LC_ALL").filter(|all| !all.as_bytes().is_empty()) {
        own.0.extend(LOCALE_CATEGORIES.map(|category| (category.to_owned(), all.clone())));
        own.0.insert("LC_ALL".to_owned(), OsText::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_variable_travels_or_stays_by_its_kind() {
        // With no flag, and with --export-env.
        for (name, value, fates) in [
            ("VIRTUAL_ENV", "/venv", ["travels", "travels"]),
            ("TOKENIZERS_PARALLELISM", "false", ["travels", "travels"]),
            ("GIT_AUTHOR_NAME", "a", ["travels", "travels"]),
            ("https_proxy", "http://proxy:3128/a:b@c", ["travels", "travels"]),
            ("AWS_SECRET_ACCESS_KEY", "k", ["withheld", "travels"]),
            ("hf_token", "k", ["withheld", "travels"]),
            ("PGPASSWORD", "k", ["withheld", "travels"]),
            ("SSH_AUTH_SOCK", "/s", ["withheld", "travels"]),
            ("DATABASE_URL", "postgres://me:k@db/x", ["withheld", "travels"]),
            ("SSH_TTY", "/dev/pts/0", ["stays", "travels"]),
            ("DISPLAY", ":0", ["stays", "travels"]),
            ("PWD", "/", ["stays", "stays"]),
            ("HEARTH_ITEM", "1", ["stays", "stays"]),
        ] {
            let fate = |export| match choose([(name.to_owned(), value.into())].into_iter(), export) {
                chosen if chosen.withheld.contains(name) => "withheld",
                chosen if chosen.variables.0.contains_key(name) => "travels",
                _ => "stays",
            };
            assert_eq!(([fate(None), fate(Some(true))], fate(Some(false))), (fates, "stays"), "{name}");
        }
    }
}
