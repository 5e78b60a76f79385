//! Unix accounts, for a worker that is root: acting with one's rights for a while, and becoming it for good.
//!
//! The system calls here change the calling thread alone, unlike the C library's functions of the same names.

use std::ffi::CString;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use hearth_common::model::user::{FIRST_USER_UID, Name};
use rustix::process::{Gid, Uid, getegid, geteuid, getgroups, getuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

#[derive(Clone, Debug)]
pub(crate) struct Account {
    pub name: Name,
    pub home: PathBuf,
    pub rights: Rights,
}

impl Account {
    /// May ask a directory service, so it blocks the thread, and must come before any fork.
    pub(crate) fn find(name: &Name) -> anyhow::Result<Self> {
        let unknown = || format!("cannot look up the Unix account {name}");
        let entry = nix::unistd::User::from_name(name.as_str()).with_context(unknown)?.with_context(|| {
            format!("this node has no Unix account {name}: an administrator can create it, or give the user another")
        })?;
        let uid = entry.uid.as_raw();
        ensure!(
            uid >= FIRST_USER_UID,
            "no login may run as {name}, which is a system account here (its uid {uid} is below {FIRST_USER_UID}): an \
             administrator can give the user another with --account"
        );
        let groups = nix::unistd::getgrouplist(&CString::new(name.as_str())?, entry.gid).with_context(unknown)?;
        let groups = groups.into_iter().map(|group| Gid::from_raw(group.as_raw())).collect();
        let rights = Rights { uid: Uid::from_raw(uid), gid: Gid::from_raw(entry.gid.as_raw()), groups };
        Ok(Self { name: name.clone(), home: entry.dir, rights })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rights {
    pub uid: Uid,
    pub gid: Gid,
    groups: Vec<Gid>,
}

impl Rights {
    /// Enough for that user's own folders, and it takes no look-up.
    pub(crate) fn of_owner(file: &Metadata) -> Self {
        Self { uid: Uid::from_raw(file.uid()), gid: Gid::from_raw(file.gid()), groups: Vec::new() }
    }

    /// Does `work` with these rights and none of root's. The real uid stays root, so the account can neither signal nor
    /// trace this thread.
    pub(crate) fn act<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let _restoring = Restoring(Self { uid: geteuid(), gid: getegid(), groups: getgroups()? });
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(None, self.gid, None)?;
        set_thread_res_uid(None, self.uid, None)?;
        Ok(work())
    }

    /// For a process with one thread. It neither allocates nor locks, and it clears the parent-death signal.
    pub(crate) fn take_for_good(&self) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(set_thread_res_uid(self.uid, self.uid, self.uid)?)
    }
}

/// [`Rights::act`], or with this process's own rights.
pub(crate) fn act_as<T>(rights: Option<&Rights>, work: impl FnOnce() -> T) -> io::Result<T> {
    match rights {
        Some(rights) => rights.act(work),
        None => Ok(work()),
    }
}

struct Restoring(Rights);

impl Drop for Restoring {
    fn drop(&mut self) {
        let Rights { uid, gid, groups } = &self.0;
        if (geteuid(), getegid()) != (*uid, *gid) || getgroups().is_ok_and(|present| present != *groups) {
            let restored = set_thread_res_uid(None, *uid, None)
                .and_then(|()| set_thread_res_gid(None, *gid, None))
                .and_then(|()| set_thread_groups(groups));
            restored.expect("a thread whose real uid is root can take back what it had");
        }
    }
}

/// Whether this thread acts for an account, and `uid` is not that one. A link through `/proc/self` leads to the
/// worker's open files whatever the thread's rights, so those alone are not enough.
pub(crate) fn is_another_account(uid: u32) -> bool {
    geteuid() != getuid() && uid != geteuid().as_raw()
}

/// Opens a file that a task could have replaced: with a link, or with a pipe that would block the thread for ever.
pub(crate) fn open_plain_file(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || is_another_account(metadata.uid()) {
        return Err(io::Error::other("a task has put something else in its place"));
    }
    Ok(file)
}

/// The same for writing it afresh.
pub(crate) fn create_plain_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn no_login_maps_to_a_system_account_or_to_none() {
        for (name, cause) in [("root", "system account"), ("daemon", "system account"), ("no-such-one", "has no Unix")]
        {
            let error = Account::find(&name.parse().unwrap()).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn only_a_plain_file_opens() {
        let folder = tempfile::tempdir().unwrap();
        let making = Command::new("sh")
            .args(["-ec", "echo > file; ln -s file link; mkfifo pipe; mkdir folder"])
            .current_dir(&folder)
            .status();
        assert!(making.unwrap().success());
        let opens = ["file", "link", "pipe", "folder"].map(|name| open_plain_file(&folder.path().join(name)).is_ok());
        assert_eq!(opens, [true, false, false, false]);
    }
}
