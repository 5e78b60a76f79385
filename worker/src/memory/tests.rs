use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal};

use super::*;

const LIMIT: u64 = 16 << 20;

/// Runs a script under the limit, as an executor would.
fn run(enforcer: &Enforcer, script: &str) -> Option<Exceeded> {
    let name = format!("hearth-test-{}", std::process::id());
    let mut limit = enforcer.limit(&name, LIMIT).unwrap();
    let mut command = Command::new("sh");
    limit.confine(command.args(["-c", script]).process_group(0));
    let mut child = command.spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        if limit.check(&[child.id()]).is_some() {
            rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
        }
        std::thread::sleep(limit.next_check().min(Duration::from_millis(25)));
    }
    limit.check(&[child.id()])
}

#[test]
fn every_available_means_stops_a_tree_over_its_limit_and_no_other() {
    let delegation = Delegation::take();
    let by_cgroup = delegation.as_ref().map(|delegation| Enforcer::Cgroup(delegation.group.clone()));
    for enforcer in by_cgroup.into_iter().chain([Enforcer::Watch]) {
        let exceeded = run(&enforcer, "dd if=/dev/zero of=/dev/null bs=64M count=2000; exit").unwrap();
        assert!(exceeded.limit == LIMIT && exceeded.peak > LIMIT / 2, "{enforcer:?}: {exceeded:?}");
        assert_eq!(run(&enforcer, "dd if=/dev/zero of=/dev/null bs=4M count=100 status=none; exit"), None);
    }
}
