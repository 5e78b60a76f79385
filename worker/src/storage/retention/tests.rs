use std::os::unix::fs::PermissionsExt;

use hearth_common::model::ids::ExecutorId;

use super::*;
use crate::decider::ProcessId;

const EVERYTHING: Retention = Retention { age: Duration::ZERO, size: 0 };

#[test]
fn age_spares_running_applications_and_size_takes_them_last() {
    let now = SystemTime::now();
    let ended_folders = || {
        [("running", true, 9), ("old", false, 5), ("new", false, 1)].map(|(name, is_application_live, age)| {
            let area = Area::new(PathBuf::new(), "own".parse().unwrap(), None).into();
            EndedFolder {
                area,
                path: name.into(),
                is_application_live,
                ended: now - Duration::from_secs(age),
                bytes: 10,
            }
        })
    };
    let cases: [(u64, u64, &[&str]); 6] = [
        (6, 30, &[]),
        (5, 30, &["old"]),
        (0, 30, &["old", "new"]),
        (99, 29, &["old"]),
        (99, 10, &["old", "new"]),
        (99, 9, &["old", "new", "running"]),
    ];
    for (age, size, expected) in cases {
        let expired = Retention { age: Duration::from_secs(age), size }.expired(ended_folders().into(), now);
        assert_eq!(
            Vec::from_iter(expired.iter().filter_map(|folder| folder.path.to_str())),
            expected,
            "{age}s, {size}b"
        );
    }
}

#[test]
fn size_takes_from_the_account_that_holds_the_most() {
    let now = SystemTime::now();
    let folders = [("frugal", 9, 1), ("lavish", 2, 50), ("lavish", 1, 50)].map(|(account, age, bytes)| EndedFolder {
        area: Area::new(PathBuf::new(), "own".parse().unwrap(), account.parse().ok()).into(),
        path: format!("{account}-{age}").into(),
        is_application_live: false,
        ended: now - Duration::from_secs(age),
        bytes,
    });
    let expired = Retention { age: Duration::MAX, size: 60 }.expired(folders.into(), now);
    assert_eq!(Vec::from_iter(expired.iter().filter_map(|folder| folder.path.to_str())), ["lavish-2"]);
}

#[test]
fn what_another_worker_runs_stays_for_as_long_as_that_worker_lives() {
    let root = tempfile::tempdir().unwrap();
    let [own, other] =
        ["own", "other"].map(|id| WorkFolder::claim(root.path(), None, root.path(), &id.parse().unwrap()).unwrap());
    let [live, ended] = [0, 1]
        .map(|id| other.folders(other.own_area(), &ProcessId::executor("app".parse().unwrap(), ExecutorId(id)), false));
    let outside = tempfile::tempdir().unwrap();
    fs::write(outside.path().join("file"), "").unwrap();
    for folder in [&live.scratch, &live.work, &live.blocks, &ended.work.join("locked/inner")] {
        fs::create_dir_all(folder).unwrap();
    }
    std::os::unix::fs::symlink(outside.path(), ended.work.join("link")).unwrap();
    fs::set_permissions(ended.work.join("locked"), fs::Permissions::from_mode(0o000)).unwrap();

    EVERYTHING.apply(&own, &Enforcer::Watch);
    assert!(live.work.exists() && live.blocks.exists() && !ended.logs.exists());
    assert!(outside.path().join("file").exists());

    let lock = root.path().join("workers/other.hearth/lock");
    fs::rename(&lock, root.path().join("aside")).unwrap();
    EVERYTHING.apply(&own, &Enforcer::Watch);
    assert!(live.work.exists() && live.blocks.exists());
    fs::rename(root.path().join("aside"), lock).unwrap();

    drop(other);
    // A child that another test is just starting holds a copy of the lock for a moment.
    while own.workers().dead.is_empty() {
        std::thread::yield_now();
    }
    EVERYTHING.apply(&own, &Enforcer::Watch);
    assert!(!live.blocks.exists() && entries(&own.own_area().applications()).next().is_none());
}

#[test]
fn the_users_own_things_in_the_work_folder_are_never_touched() {
    let root = tempfile::tempdir().unwrap();
    let folders =
        ["apps/shop/src", "workers/mailer", "workers/report-20260101", "notes"].map(|path| root.path().join(path));
    folders.iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    let work = WorkFolder::claim(root.path(), None, root.path(), &"own".parse().unwrap()).unwrap();
    EVERYTHING.apply(&work, &Enforcer::Watch);
    work.vacate();
    assert!(folders.iter().all(|folder| folder.exists()));
}
