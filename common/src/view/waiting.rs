//! Why an application lacks executors that it wants: figures from the code that refused them.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::files::open_files::HOW_TO_RAISE;
use crate::model::dependency::Dependency;
use crate::model::ids::{AppId, ProfileId};
use crate::model::quantity::Quantity;
use crate::model::resources::{ResourceKind, Resources};
use crate::model::user::Name;
use crate::text::count;
use crate::time::Timestamp;

const SERVE_USERS_REMEDY: &str = "have an administrator start a worker as root, or with --shared-account";
const DRAINING_REMEDY: &str = "start a worker, or bring one back with `hearth undrain`";
const DISK_FULL_REMEDY: &str = "free some space there, or start another worker";

/// The unmet demand of one profile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    pub profile: ProfileId,
    pub held: u32,
    /// `None` where it takes all that it can get.
    pub missing: Option<u32>,
    /// What each executor needs.
    pub resources: Resources,
    pub reasons: Vec<WaitReason>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WaitReason {
    NoWorkers,
    /// No worker could host one, even if idle.
    TooLarge {
        resource: ResourceKind,
        needed: Quantity,
        largest: Quantity,
    },
    /// More are wanted together than the cluster, or the limits on this application, could hold.
    GangTooLarge {
        wanted: u32,
        capacity: u32,
    },
    Lacking {
        resource: ResourceKind,
        workers: u32,
        largest_free: Quantity,
    },
    /// Executors failed, so the next is delayed.
    BackingOff {
        failures: u32,
    },
    /// `hearth scale`, or `hearth kill --no-replace`.
    ScaledTo {
        executors: u32,
    },
    /// The worker on `node` runs all the executors that its limit of open files allows.
    OpenFiles {
        node: String,
        limit: u32,
    },
    /// The master has restarted, and waits for workers to report.
    Recovering {
        workers: u32,
    },
    /// Each resource is on some worker, but not all on one.
    NoWorkerHasAll,
    /// One executor alone would pass this maximum.
    AboveQueueMaximum {
        queue: String,
        resource: ResourceKind,
        max: Quantity,
    },
    /// One executor alone would pass `--total-cores`.
    AboveTotalCores {
        total: u32,
    },
    Draining {
        workers: u32,
    },
    /// The application has excluded their nodes.
    Excluded {
        workers: u32,
    },
    /// It runs one executor a worker, and has one on these.
    AlreadyHosting {
        workers: u32,
    },
    /// They have the room, but hold it for other applications.
    ReservedForOthers {
        workers: u32,
    },
    QueueAtMaximum {
        queue: String,
        resource: ResourceKind,
        used: Quantity,
        max: Quantity,
    },
    QueueAtMaxRunningApps {
        queue: String,
        max: u32,
    },
    /// It is a driver, and others have all that the queue's `max_driver_share` allows.
    DriversAtShare {
        queue: String,
        percent: u32,
    },
    AtTotalCores {
        held: u32,
        total: u32,
    },
    /// These must start together, and there is room for fewer now.
    GangIncomplete {
        wanted: u32,
        room: u32,
    },
    /// Other workers have room, but it holds out for those near its data.
    PreferredNodes {
        until: Timestamp,
    },
    /// What frees up on these workers is held for it.
    Reserving {
        workers: u32,
        preempting: bool,
        /// Known where those in its way have time limits.
        latest_start: Option<Timestamp>,
    },
    /// As `--require` states it.
    NoWorkerHasLabel {
        label: String,
    },
    /// `--exclude-node` leaves no worker.
    AllExcluded,
    /// Some workers are large enough and some meet its constraints, but none does both.
    NoWorkerMeetsConstraints,
    /// `--per-node` limits a gang that is too large.
    PerNode {
        most: u32,
    },
    /// They lack a label that it requires.
    Unlabelled {
        workers: u32,
        label: String,
    },
    /// Their nodes have the most of its executors that `--per-node` allows.
    AtPerNode {
        workers: u32,
        most: u32,
    },
    /// Others of its user's in the queue go first, or under `fifo` anybody's. Some may have a higher priority.
    Behind {
        applications: u32,
        by_priority: u32,
    },
    /// The largest holders of the room that it could use, and how many others there are.
    HeldBy {
        resource: ResourceKind,
        holders: Vec<Holder>,
        others: u32,
    },
    /// Time limits free enough room by then, though others may take it.
    RoomFrees {
        by: Timestamp,
    },
    /// What its maximum still allows is held for an application that is under its share.
    QueueHeldForOthers {
        queue: String,
    },
    /// Their work folders have no room. `node` and `problem`, which names the path, are of the first of them.
    DiskFull {
        workers: u32,
        node: String,
        problem: String,
    },
    /// They run administrators' work alone, and its user is none.
    ForAdministrators {
        workers: u32,
    },
    /// The same, of all the workers that could otherwise host one.
    NoWorkerServesUsers {
        workers: u32,
    },
    /// One executor alone would pass the queue's `max_per_user`.
    AboveUserMaximum {
        queue: String,
        resource: ResourceKind,
        max: Quantity,
    },
    UserAtMaximum {
        user: Name,
        queue: String,
        resource: ResourceKind,
        used: Quantity,
        max: Quantity,
    },
    /// What `max_per_user` still allows is held for another application of its user.
    UserMaximumHeldForOthers {
        user: Name,
        queue: String,
    },
    UserAtMaxRunningApps {
        user: Name,
        queue: String,
        max: u32,
    },
    /// Other users wait in its queue who hold less, or as much and have used less lately.
    BehindUsers {
        users: u32,
    },
    /// `--after` and `--after-any`: the applications that have not ended yet.
    After {
        dependencies: Vec<Dependency>,
    },
}

/// An application that has room which another waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Holder {
    pub app: AppId,
    pub held: Quantity,
    /// Its fair share, rounded down.
    pub share: Quantity,
    /// It gives executors back when asked, as their tasks end. A plain service does not.
    pub gives_back: bool,
    pub preemptible: bool,
    /// It is the same user's, is in the same queue, and has a higher priority.
    pub higher_priority: bool,
}

impl Holder {
    fn describe(&self, resource: &ResourceKind) -> String {
        let kept = if self.gives_back { "" } else { ", as a service that gives nothing back" };
        let spared = if self.preemptible { "" } else { ", in a queue that is not preemptible" };
        let ahead = if self.higher_priority { ", by a higher priority" } else { "" };
        let is_fraction = *resource == ResourceKind::Cores && self.share == Quantity::default();
        let share = if is_fraction { "less than a core".to_owned() } else { resource.describe(self.share) };
        format!("{} holds {} (its share is {share}{ahead}{kept}{spared})", self.app, resource.describe(self.held))
    }

    fn remedy(&self) -> Option<String> {
        if self.higher_priority {
            return Some("submit with a higher --priority".to_owned());
        }
        let preempt = if self.preemptible { ", or have `preempt_after` in the queue file do that" } else { "" };
        (self.held > self.share).then(|| format!("take room back now with `hearth scale {} N`{preempt}", self.app))
    }
}

/// Why a job has no driver that asks for executors.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DriverWait {
    /// It is on its way, and has not asked yet.
    Starting,
    /// It came over HTTP, and a worker is reading its files.
    Planning,
    /// Its client is silent but still connected.
    Suspended,
    NoWorkers,
    /// A worker could run it, but for a drain.
    Draining,
    /// The workers that could run it are out of touch, or still clearing up.
    WorkersNotReady,
    /// The master, or each worker that could run it, has all the drivers that its limit of open files allows.
    OpenFiles,
    /// No worker is on a node that saw the job's inputs and outputs.
    NoSuitableNode,
    /// The workers on those nodes run administrators' work alone, and its user is none.
    ForAdministrators,
    /// A worker on `node` could run it, but for a full disk. `problem` names the path.
    DiskFull {
        node: String,
        problem: String,
    },
}

impl DriverWait {
    pub fn remedy(&self) -> Option<&'static str> {
        match self {
            Self::Starting | Self::Planning | Self::WorkersNotReady => None,
            Self::Suspended => {
                Some("continue its `hearth submit`, as with `fg`, within the master's --client-patience")
            }
            Self::NoWorkers => Some("start a worker"),
            Self::Draining => Some(DRAINING_REMEDY),
            Self::OpenFiles => Some(HOW_TO_RAISE),
            Self::NoSuitableNode => Some("start a worker on such a node, or kill it and resume it"),
            Self::ForAdministrators => Some(SERVE_USERS_REMEDY),
            Self::DiskFull { .. } => Some(DISK_FULL_REMEDY),
        }
    }
}

impl fmt::Display for DriverWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Starting => "is starting: its driver has not asked for executors yet",
            Self::Planning => "is being planned: a worker is reading its files",
            Self::Suspended => "starts no task: its client is suspended or cut off",
            Self::NoWorkers => "has no driver: the cluster has no workers",
            Self::Draining => "has no driver: the workers that could run it are draining",
            Self::WorkersNotReady => "has no driver: the workers that could run it are not ready yet",
            Self::OpenFiles => "has no driver: the master's or the workers' limit of open files allows no more",
            Self::ForAdministrators => "has no driver: the workers that could run it run administrators' work alone",
            Self::NoSuitableNode => "has no driver: no live worker is on a node that saw its inputs and outputs",
            Self::DiskFull { node, problem } => {
                return write!(f, "has no driver: the disk of the worker on {node} is full ({problem})");
            }
        })
    }
}

impl Waiting {
    /// Whether only a change to the cluster or its limits can end the wait.
    pub fn is_hopeless(&self) -> bool {
        self.reasons.iter().any(WaitReason::is_hopeless)
    }

    /// What would let it run, one sentence for each reason that the user can do something about.
    pub fn remedies(&self) -> Vec<String> {
        let mut remedies: Vec<String> = self.reasons.iter().filter_map(WaitReason::remedy).collect();
        remedies.dedup();
        remedies
    }
}

impl WaitReason {
    fn is_hopeless(&self) -> bool {
        matches!(
            self,
            Self::NoWorkers
                | Self::TooLarge { .. }
                | Self::NoWorkerHasAll
                | Self::NoWorkerHasLabel { .. }
                | Self::AllExcluded
                | Self::NoWorkerMeetsConstraints
                | Self::AboveQueueMaximum { .. }
                | Self::AboveUserMaximum { .. }
                | Self::NoWorkerServesUsers { .. }
                | Self::AboveTotalCores { .. }
                | Self::GangTooLarge { .. }
        )
    }

    fn remedy(&self) -> Option<String> {
        Some(match self {
            Self::NoWorkers => "start a worker".to_owned(),
            Self::TooLarge { resource, needed, .. } => {
                format!("add a worker with {}, or ask for less", resource.describe(*needed))
            }
            Self::NoWorkerHasAll => "add a worker that has all of it, or ask for less".to_owned(),
            Self::GangTooLarge { .. } => "add workers, or run fewer tasks together".to_owned(),
            Self::Lacking { .. } => "wait for running work to end, or add a worker".to_owned(),
            Self::OpenFiles { .. } => HOW_TO_RAISE.to_owned(),
            Self::ScaledTo { .. } => "raise the limit with `hearth scale`".to_owned(),
            Self::AboveQueueMaximum { queue, .. }
            | Self::QueueAtMaximum { queue, .. }
            | Self::QueueHeldForOthers { queue } => {
                format!("raise `max` of queue {queue} in the queue file, or use another queue")
            }
            Self::QueueAtMaxRunningApps { queue, .. } => {
                format!("wait for an application in queue {queue} to end, or raise its `max_running_apps`")
            }
            Self::DriversAtShare { queue, .. } => {
                format!("wait for another driver to end, or raise `max_driver_share` of queue {queue}")
            }
            Self::AboveUserMaximum { queue, .. } => {
                format!("ask for less, or have an administrator raise `max_per_user` of queue {queue}")
            }
            Self::UserAtMaximum { user, queue, .. } | Self::UserMaximumHeldForOthers { user, queue } => {
                format!(
                    "wait for other work of {user} to end, or have an administrator raise `max_per_user` of queue {queue}"
                )
            }
            Self::UserAtMaxRunningApps { user, queue, .. } => format!(
                "wait for an application of {user} to end, or have an administrator raise `max_running_apps_per_user` of \
                 queue {queue}"
            ),
            Self::ForAdministrators { .. } | Self::NoWorkerServesUsers { .. } => SERVE_USERS_REMEDY.to_owned(),
            Self::AboveTotalCores { .. } | Self::AtTotalCores { .. } => "submit with a larger --total-cores".to_owned(),
            Self::NoWorkerHasLabel { label } => {
                format!(
                    "start a worker with --label {}, or drop --require",
                    label.split(',').next().unwrap_or_default()
                )
            }
            Self::AllExcluded => "start a worker on another node, or drop --exclude-node".to_owned(),
            Self::NoWorkerMeetsConstraints => {
                "add such a worker, ask for less, or loosen --require and --exclude-node".to_owned()
            }
            Self::PerNode { .. } | Self::AtPerNode { .. } => {
                "add a node, or submit with a larger --per-node".to_owned()
            }
            Self::Behind { by_priority: 1.., .. } => "submit with a higher --priority".to_owned(),
            Self::Behind { .. } | Self::ReservedForOthers { .. } => {
                "give it a short --time-limit, since short jobs go first and may borrow reserved room".to_owned()
            }
            Self::HeldBy { holders, .. } => return holders.iter().find_map(Holder::remedy),
            Self::Draining { .. } => DRAINING_REMEDY.to_owned(),
            Self::DiskFull { .. } => DISK_FULL_REMEDY.to_owned(),
            Self::After { .. }
            | Self::BackingOff { .. }
            | Self::Recovering { .. }
            | Self::Excluded { .. }
            | Self::AlreadyHosting { .. }
            | Self::GangIncomplete { .. }
            | Self::PreferredNodes { .. }
            | Self::Unlabelled { .. }
            | Self::RoomFrees { .. }
            | Self::BehindUsers { .. }
            | Self::Reserving { .. } => return None,
        })
    }

    /// For a reason that rules workers out: how many, and what is said of them.
    fn about_workers(&self) -> Option<(u32, String)> {
        let verb = |workers: &u32, one, many| if *workers == 1 { one } else { many };
        let (workers, predicate) = match self {
            Self::Lacking { resource, workers, largest_free } => {
                let largest = resource.describe(*largest_free);
                (workers, format!("{} {resource} (largest free {largest})", verb(workers, "lacks", "lack")))
            }
            Self::Draining { workers } => (workers, format!("{} draining", verb(workers, "is", "are"))),
            Self::DiskFull { workers, node, problem } => {
                (workers, format!("{} a full disk (on {node}: {problem})", verb(workers, "has", "have")))
            }
            Self::ForAdministrators { workers } => {
                (workers, format!("{} administrators' work alone", verb(workers, "runs", "run")))
            }
            Self::Excluded { workers } => (workers, format!("{} excluded", verb(workers, "is", "are"))),
            Self::Unlabelled { workers, label } => {
                (workers, format!("{} the label {label}", verb(workers, "lacks", "lack")))
            }
            Self::AtPerNode { workers, most } => {
                (workers, format!("{} at its limit of {most} a node", verb(workers, "is", "are")))
            }
            Self::AlreadyHosting { workers } => (workers, format!("already {} one", verb(workers, "runs", "run"))),
            Self::ReservedForOthers { workers } => {
                (workers, format!("{} reserved for another application", verb(workers, "is", "are")))
            }
            _ => return None,
        };
        Some((*workers, predicate))
    }
}

fn conditions(dependencies: &[Dependency]) -> String {
    let describe = |Dependency { app, must_succeed }: &Dependency| {
        format!("{app} has {}", if *must_succeed { "finished well" } else { "ended" })
    };
    Vec::from_iter(dependencies.iter().map(describe)).join(", and ")
}

/// Rounded up, since it is a bound.
fn clock_time(time: Timestamp) -> String {
    (time + Duration::from_micros(999_999)).format("%Y-%m-%d %H:%M:%S UTC")
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [reason @ WaitReason::After { .. }] = &self.reasons[..] {
            return reason.fmt(f);
        }
        let wanted = self.missing.map_or("more executors".to_owned(), |missing| count(missing, "more executor"));
        write!(f, "wants {wanted} of {}", self.resources)?;
        let mut follows_workers = false;
        for reason in &self.reasons {
            let about_workers = reason.about_workers();
            match &about_workers {
                Some((workers, predicate)) if follows_workers => write!(f, ", {workers} {predicate}")?,
                _ => write!(f, "; {reason}")?,
            }
            follows_workers = about_workers.is_some();
        }
        Ok(())
    }
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoWorkers => f.write_str("the cluster has no workers"),
            Self::After { dependencies } => write!(f, "starts once {}", conditions(dependencies)),
            Self::TooLarge { resource, needed, largest } => {
                let (needed, largest) = (resource.describe(*needed), resource.describe(*largest));
                write!(f, "needs {needed}, the largest worker has {largest}")
            }
            Self::NoWorkerHasAll => f.write_str("no one worker has all of that"),
            Self::AboveQueueMaximum { queue, resource, max } => {
                write!(f, "queue {queue} may have only {}", resource.describe(*max))
            }
            Self::AboveTotalCores { total } => write!(f, "it may have only {} in all", count(*total, "core")),
            Self::GangTooLarge { wanted, capacity } => {
                write!(f, "needs {} together, and there is room for {capacity}", count(*wanted, "executor"))
            }
            Self::Lacking { .. }
            | Self::Draining { .. }
            | Self::DiskFull { .. }
            | Self::ForAdministrators { .. }
            | Self::Excluded { .. }
            | Self::AlreadyHosting { .. }
            | Self::Unlabelled { .. }
            | Self::AtPerNode { .. }
            | Self::ReservedForOthers { .. } => {
                let (workers, predicate) = self.about_workers().unwrap_or_default();
                write!(f, "{} {predicate}", count(workers, "worker"))
            }
            Self::QueueAtMaximum { queue, resource, used, max } => {
                let used = if *resource == ResourceKind::Memory { resource.describe(*used) } else { used.to_string() };
                write!(f, "queue {queue} is at {used} of its {}", resource.describe(*max))
            }
            Self::QueueHeldForOthers { queue } => {
                write!(f, "the rest of queue {queue} is held for another application")
            }
            Self::QueueAtMaxRunningApps { queue, max } => {
                write!(f, "queue {queue} runs at most {} at a time", count(*max, "application"))
            }
            Self::DriversAtShare { queue, percent } => {
                write!(f, "queue {queue} lets drivers have {percent}%, so that their executors can start")
            }
            Self::NoWorkerServesUsers { workers: 1 } => {
                f.write_str("the only worker that could host it runs administrators' work alone")
            }
            Self::NoWorkerServesUsers { workers } => {
                write!(f, "the {workers} workers that could host it run administrators' work alone")
            }
            Self::AboveUserMaximum { queue, resource, max } => {
                write!(f, "a user may have only {} in queue {queue}", resource.describe(*max))
            }
            Self::UserAtMaximum { user, queue, resource, used, max } => {
                let (used, max) = (resource.describe(*used), resource.describe(*max));
                write!(f, "{user} has {used} in queue {queue}, where a user may have {max}")
            }
            Self::UserMaximumHeldForOthers { user, queue } => {
                write!(f, "the rest of what {user} may have in queue {queue} is held for another application")
            }
            Self::UserAtMaxRunningApps { user, queue, max } => {
                write!(f, "{user} may run at most {} at a time in queue {queue}", count(*max, "application"))
            }
            Self::BehindUsers { users } => {
                write!(
                    f,
                    "it is behind {} of its queue, holding less or having used less lately",
                    count(*users, "user")
                )
            }
            Self::AtTotalCores { held, total } => write!(f, "it is at {held} of its {}", count(*total, "core")),
            Self::GangIncomplete { wanted, room } => {
                write!(f, "{wanted} must start together, and there is room for {room} now")
            }
            Self::PreferredNodes { .. } => f.write_str("it waits a moment for nodes near its data"),
            Self::Reserving { workers, preempting, latest_start } => {
                let means = if *preempting { ", where others are being preempted" } else { "" };
                write!(f, "it has reserved {}{means}", count(*workers, "worker"))?;
                latest_start.map_or(Ok(()), |start| write!(f, ", and starts by {} at the latest", clock_time(start)))
            }
            Self::NoWorkerHasLabel { label } => write!(f, "no worker has the label {label}"),
            Self::AllExcluded => f.write_str("it excludes every node"),
            Self::NoWorkerMeetsConstraints => f.write_str("no worker both meets its constraints and is large enough"),
            Self::PerNode { most } => write!(f, "it may have only {} on a node", count(*most, "executor")),
            Self::Behind { applications, by_priority } => {
                write!(f, "it is behind {} of its queue", count(*applications, "application"))?;
                if *by_priority > 0 { write!(f, ", {by_priority} with a higher priority") } else { Ok(()) }
            }
            Self::HeldBy { resource, holders, others } => {
                let mut parts = Vec::from_iter(holders.iter().map(|holder| holder.describe(resource)));
                if *others > 0 {
                    parts.push(format!("and {} less", count(*others, "other application")));
                }
                f.write_str(&parts.join(", "))
            }
            Self::RoomFrees { by } => write!(f, "time limits free enough room by {}", clock_time(*by)),
            Self::BackingOff { failures } => write!(f, "pausing after {} in a row", count(*failures, "failure")),
            Self::ScaledTo { executors } => write!(f, "it was scaled to {}", count(*executors, "executor")),
            Self::OpenFiles { node, limit } => write!(f, "the worker on {node} is at its limit of {limit} open files"),
            Self::Recovering { workers } => {
                write!(f, "the master restarted and waits for {}", count(*workers, "worker"))
            }
        }
    }
}
