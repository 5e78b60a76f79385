use std::time::Duration;

use hearth_common::model::application::Outcome;
use hearth_common::model::history::AttemptState::{Failed, Finished, Killed, Lost, Running};
use hearth_common::model::history::{
    AttemptRecord, BlocksRecord, Event, LeftFiles, StageProgress, StageState, TaskRecord,
};
use hearth_common::model::ids::{AttemptId, Epoch, StageId};
use hearth_common::protocol::{Answer, MAX_PAGE, TaskFilter};
use hearth_common::view::TaskView;

use crate::records::{Found, Query};
use crate::store::Database;
use crate::store::samples::{START, application, attempt, batch, planned};

fn answer(database: &Database, query: &Query) -> Answer {
    let Found::Answer(answer) = database.read(query).unwrap() else { panic!("nothing for {query:?}") };
    answer
}

fn tasks(database: &Database, filter: TaskFilter, after: Option<AttemptId>, limit: u32) -> Vec<TaskView> {
    let query = Query::Tasks { app: "a".parse().unwrap(), filter, after, limit };
    let Answer::Tasks(tasks) = answer(database, &query) else { panic!() };
    tasks
}

fn records(database: &Database, after: Option<(StageId, u32)>) -> Vec<TaskRecord> {
    let query = Query::TaskRecords { app: "a".parse().unwrap(), after };
    let Answer::TaskRecords(records) = answer(database, &query) else { panic!() };
    records
}

#[test]
fn attempts_are_filtered_and_paged_and_a_later_record_replaces_an_earlier() {
    let database = Database::in_memory().unwrap();
    let history = [(1, 0, Running), (0, 0, Finished), (1, 0, Failed), (1, 1, Finished), (2, 0, Running)];
    let events = history.map(|(index, number, state)| Event::Attempt(attempt(index, number, state)));
    database.apply(&batch(&application("a"), [planned(3)].into_iter().chain(events))).unwrap();

    let all = TaskFilter::default;
    let behind = |index, attempt| Some(AttemptId { stage: StageId(0), index, attempt });
    let cases = [
        (all(), None, 9, "0.0 1.0 1.1 2.0"),
        (all(), None, 2, "0.0 1.0"),
        (all(), behind(1, 0), 9, "1.1 2.0"),
        (TaskFilter { index: Some(1), ..all() }, None, 9, "1.0 1.1"),
        (TaskFilter { stage: Some(StageId(0)), index: Some(1), ..all() }, behind(1, 0), 9, "1.1"),
        (TaskFilter { stage: Some(StageId(1)), ..all() }, None, 9, ""),
        (TaskFilter { item: Some("item2".to_owned()), ..all() }, None, 9, "2.0"),
        (TaskFilter { item: Some("' OR 1 --".to_owned()), ..all() }, None, 9, ""),
        (TaskFilter { state: Some(Failed), ..all() }, None, 9, "1.0"),
        (TaskFilter { item_contains: Some("EM2".to_owned()), ..all() }, None, 9, "2.0"),
        (TaskFilter { item_contains: Some("%".to_owned()), ..all() }, None, 9, ""),
    ];
    for (filter, after, limit, expected) in cases {
        let found = tasks(&database, filter, after, limit);
        assert_eq!(
            found.iter().map(|it| format!("{}.{}", it.index, it.attempt)).collect::<Vec<_>>().join(" "),
            expected
        );
    }
    let first = tasks(&database, all(), None, 1).remove(0);
    assert_eq!(
        (first.step.as_str(), first.node.as_str(), first.finished),
        ("b", "node", attempt(0, 0, Finished).finished)
    );
}

#[test]
fn an_attempt_runs_on_under_the_next_driver_and_gets_an_end_and_a_cause_with_its_application() {
    let cases = [
        (0, None, Running),
        (1, None, Running),
        (0, Some(Outcome::Killed), Killed),
        (0, Some(Outcome::ClientLost), Lost),
    ];
    for (epoch, outcome, expected) in cases {
        let (database, mut app) = (Database::in_memory().unwrap(), application("a"));
        database.apply(&batch(&app, [Event::Attempt(attempt(0, 0, Running))])).unwrap();
        (app.status.progress.epoch, app.status.life.end) = (Epoch(epoch), outcome.map(|outcome| (START, outcome)));
        database.apply(&batch(&app, [])).unwrap();
        let found = tasks(&database, TaskFilter { state: Some(expected), ..TaskFilter::default() }, None, 9);
        let has_ended = expected != Running;
        assert_eq!((found.len(), found[0].finished.is_some(), found[0].error.is_some()), (1, has_ended, has_ended));

        (app.status.progress.epoch, app.status.progress.resumed_in, app.status.life.end) = (Epoch(2), Epoch(2), None);
        database.apply(&batch(&app, [])).unwrap();
        assert_eq!(tasks(&database, TaskFilter::default(), None, 9)[0].state, Lost);
    }
}

#[test]
fn the_next_driver_learns_what_counts() {
    let (database, mut app) = (Database::in_memory().unwrap(), application("a"));
    let blocks = Some(BlocksRecord { checksum: u64::MAX, kept: None });
    let first_run =
        [AttemptRecord { blocks, ..attempt(0, 0, Finished) }, attempt(1, 0, Failed), attempt(2, 0, Finished)];
    database.apply(&batch(&app, first_run.map(Event::Attempt))).unwrap();
    (app.status.progress.epoch, app.status.progress.resumed_in) = (Epoch(1), Epoch(1));
    let second_run = [attempt(1, 1, Failed), attempt(1, 2, Finished), attempt(1, 3, Killed)].map(Event::Attempt);
    let invalidated = Event::Invalidated { stage: StageId(0), indices: vec![2] };
    database.apply(&batch(&app, second_run.into_iter().chain([invalidated]))).unwrap();

    let summary =
        |task: TaskRecord| (task.attempts, task.failures, task.finished.map(|it| (it.attempt, it.released, it.blocks)));
    let summaries: Vec<_> = records(&database, None).into_iter().map(summary).collect();
    assert_eq!(summaries, [(1, 0, Some((0, true, blocks))), (4, 1, Some((2, false, None))), (1, 0, None)]);
}

#[test]
fn a_large_history_is_compact_and_comes_in_pages() {
    let database = Database::in_memory().unwrap();
    let (empty, count) = (database.bytes().unwrap(), MAX_PAGE + 10);
    let events = (0..count).map(|index| Event::Attempt(attempt(index, 0, Finished)));
    database.apply(&batch(&application("a"), events)).unwrap();
    assert!((database.bytes().unwrap() - empty) / u64::from(count) < 64);
    let pages = [None, Some((StageId(0), MAX_PAGE - 1)), Some((StageId(0), count - 1))];
    assert_eq!(pages.map(|after| records(&database, after).len()), [MAX_PAGE as usize, 10, 0]);
}

#[test]
fn progress_is_bounded_and_ends_with_the_latest() {
    let database = Database::in_memory().unwrap();
    let at = |second: u32| START + Duration::from_secs(second.into());
    let progress = StageProgress { state: StageState::Running, running: 1, finished: 2, failed: 0 };
    let samples = (0..1_200).flat_map(|n| {
        [Event::Allocation { at: at(n), target: n, held: n }, Event::Notice { at: at(n), text: n.to_string() }]
    });
    let events = [planned(3), Event::StageChanged { stage: StageId(0), progress }].into_iter().chain(samples);
    database.apply(&batch(&application("a"), events)).unwrap();

    let Answer::Progress(view) = answer(&database, &Query::Progress("a".parse().unwrap())) else { panic!() };
    assert_eq!((view.stages[0].state, view.stages[0].tasks.finished), (StageState::Running, 2));
    assert_eq!((view.allocation.len(), view.allocation.last().unwrap().held), (400, 1_199));
    assert_eq!((view.notices.len(), view.notices.last().unwrap().text.as_str()), (100, "1199"));
}

#[test]
fn the_files_that_an_attempt_left_are_kept_and_can_be_filtered_on() {
    let database = Database::in_memory().unwrap();
    let left = Some(LeftFiles { count: 2, names: vec!["plot.png".to_owned()] });
    let attempts = [attempt(0, 0, Finished), AttemptRecord { left: left.clone(), ..attempt(1, 0, Finished) }];
    database.apply(&batch(&application("a"), attempts.map(Event::Attempt))).unwrap();
    for (left_files, expected) in [(false, vec![None, left.clone()]), (true, vec![left])] {
        let found = tasks(&database, TaskFilter { left_files, ..TaskFilter::default() }, None, 9);
        assert_eq!(Vec::from_iter(found.into_iter().map(|task| task.left_files)), expected);
    }
}

#[test]
fn a_task_has_failed_for_good_when_no_retry_follows_in_this_run() {
    let (database, mut app) = (Database::in_memory().unwrap(), application("a"));
    let last_chance = AttemptRecord { was_last_chance: true, ..attempt(1, 1, Failed) };
    let attempts =
        [attempt(0, 0, Failed), attempt(0, 1, Finished), attempt(1, 0, Failed), last_chance, attempt(2, 0, Failed)];
    database.apply(&batch(&app, attempts.map(Event::Attempt))).unwrap();
    let failed = Some((START, Outcome::Failed(String::new())));
    for (end, resumed_in, expected) in [(None, 0, &[(1, 1)][..]), (failed, 0, &[(1, 1), (2, 0)]), (None, 1, &[])] {
        (app.status.life.end, app.status.progress.resumed_in) = (end, Epoch(resumed_in));
        database.apply(&batch(&app, [])).unwrap();
        let found = tasks(&database, TaskFilter { failed_for_good: true, ..TaskFilter::default() }, None, 9);
        assert_eq!(Vec::from_iter(found.iter().map(|it| (it.index, it.attempt))), expected);
    }
}

#[test]
fn a_stage_reads_as_its_application_has_left_it() {
    let cases = [
        // Its driver's last word and running tasks, the application's start and end, and what is shown.
        (StageState::Running, 0, None, None, StageState::Waiting),
        (StageState::Failed, 0, None, None, StageState::Waiting),
        (StageState::Running, 0, Some(START), None, StageState::Waiting),
        (StageState::Running, 1, Some(START), None, StageState::Running),
        (StageState::Running, 1, Some(START), Some(Outcome::Killed), StageState::Killed),
        (StageState::Running, 0, None, Some(Outcome::Killed), StageState::Skipped),
        (StageState::Running, 1, Some(START), Some(Outcome::ClientLost), StageState::Failed),
        (StageState::Failed, 0, Some(START), Some(Outcome::Killed), StageState::Failed),
    ];
    for (state, running, started, outcome, expected) in cases {
        let (database, mut app) = (Database::in_memory().unwrap(), application("a"));
        (app.status.life.started, app.status.life.end) = (started, outcome.map(|outcome| (START, outcome)));
        let progress = StageProgress { state, running, ..StageProgress::default() };
        database.apply(&batch(&app, [planned(3), Event::StageChanged { stage: StageId(0), progress }])).unwrap();
        let Answer::Progress(view) = answer(&database, &Query::Progress("a".parse().unwrap())) else { panic!() };
        assert_eq!(view.stages[0].state, expected, "{state} of {:?}", app.status.life);
    }
}
