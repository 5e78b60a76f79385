//! `hearth why` where it is not the scheduler that holds an application back.

use crate::harness::Cluster;

#[test]
fn a_job_on_drained_nodes_is_told_to_undrain() {
    let cluster = Cluster::start(1, 1);
    cluster.run(&["drain", "n0"]).succeeds();
    cluster.run(&["submit", "--detach", "--name", "job", "--", "true"]).succeeds();
    let why = cluster.wait_for_json(&["why", "job"], |why| why["lacks_driver"]["reason"] == "draining");
    assert_eq!(why["lacks_driver"]["remedies"][0], "start a worker, or bring one back with `hearth undrain`");
    let why = cluster.run(&["why", "job"]).succeeds().stdout;
    assert!(why.contains("are draining") && why.contains("hearth undrain"), "{why}");
    cluster.run(&["undrain", "n0"]).succeeds();
    cluster.run(&["wait", "job"]).succeeds();
    cluster.run(&["logs", "job", "--driver"]).succeeds();
}

#[test]
fn an_application_left_with_no_executors_is_told_to_scale() {
    let cluster = Cluster::start(1, 2);
    cluster.run(&["submit", "--detach", "--name", "job", "--", "sleep", "600"]).succeeds();
    cluster.wait_for_executors("job", 1);
    cluster.run(&["scale", "job", "0"]).succeeds();
    cluster.run(&["submit", "--detach", "--service", "--name", "service", "--", "sleep", "600"]).succeeds();
    cluster.wait_for_executors("service", 1);
    cluster.run(&["kill", "service", "--executor", "0", "--no-replace"]).succeeds();
    for app in ["job", "service"] {
        let why = cluster.run(&["why", app]).succeeds().stdout;
        assert!(why.contains("it was scaled to 0 executors") && why.contains("`hearth scale`"), "{why}");
        let waiting = &cluster.json(&["why", app])["waiting"][0];
        assert!(why.contains(waiting["message"].as_str().unwrap()), "{waiting}");
        assert_eq!(waiting["hopeless"], false);
        assert_eq!(waiting["remedies"][0], "raise the limit with `hearth scale`");
    }
}
