//! An application's commands, with what its history says that they used.

use std::collections::BTreeMap;

use hearth_common::model::application::{ApplicationKind, Profile, Program};
use hearth_common::model::history::StageOutline;
use hearth_common::model::ids::{AppId, ProfileId};
use hearth_common::model::resources::Resources;
use hearth_common::spark;
use hearth_common::view::Amount;
use hearth_common::view::commands::{CommandView, command_line};
use rusqlite::Result;

use super::columns::json;
use super::database::Database;
use crate::records::{ApplicationSpec, ExecutorRecord};

/// A service's use of CPU is that of its latest executors.
const MEASURED_EXECUTORS: u32 = 1_000;

impl Database {
    pub(super) fn commands(&self, app: &AppId) -> Result<Option<Vec<CommandView>>> {
        let sql = "SELECT number, spec FROM applications JOIN specs ON app = number WHERE id = ?1";
        let found = self.first(sql, [app.as_str()], |row| Ok((row.get(0)?, json::<ApplicationSpec>(row, 1)?)))?;
        let Some((app, spec)) = found else { return Ok(None) };
        Ok(Some(match spec.description.workload.kind() {
            ApplicationKind::Tasks => self.commands_of_stages(app)?,
            ApplicationKind::Service => self.commands_of_profiles(app, &spec)?,
        }))
    }

    fn commands_of_stages(&self, app: i64) -> Result<Vec<CommandView>> {
        let sql = "SELECT outline, total(cpu) / sum(duration), max(peak_memory) FROM stages
                   LEFT JOIN attempts ON (attempts.app, stage) = (stages.app, id) AND cpu NOT NULL
                   WHERE stages.app = ?1 GROUP BY id ORDER BY id";
        self.all(sql, [app], |row| {
            let StageOutline { steps, commands, request, .. } = json(row, 0)?;
            let peak_memory = row.get::<_, Option<i64>>(2)?.map(i64::cast_unsigned);
            Ok(CommandView { name: steps.join(" | "), commands, request, busy_cores: row.get(1)?, peak_memory })
        })
    }

    fn commands_of_profiles(&self, app: i64, spec: &ApplicationSpec) -> Result<Vec<CommandView>> {
        let sql = "SELECT record FROM executors WHERE app = ?1 ORDER BY id DESC LIMIT ?2";
        let mut by_profile: BTreeMap<_, Vec<ExecutorRecord>> =
            (0..).map(|id| (ProfileId(id), Vec::new())).take(spec.profiles.len()).collect();
        for executor in self.all(sql, (app, MEASURED_EXECUTORS), |row| json::<ExecutorRecord>(row, 0))? {
            by_profile.entry(executor.profile).or_default().push(executor);
        }
        let driver = spec.description.workload.driver_profile();
        let has_one_shape = by_profile.len() == 1 + usize::from(driver.is_some());
        let view = |(id, executors): (ProfileId, Vec<ExecutorRecord>)| {
            let profile = spec.profiles.get(id.index());
            // An elastic profile asks for whatever it is granted.
            let granted = executors.first().map(|executor| executor.resources.clone());
            let request = granted.or(profile.map(|profile| profile.sizing.least()));
            let name = match (Some(id) == driver, has_one_shape) {
                (true, _) => "driver".to_owned(),
                (false, true) => "executors".to_owned(),
                (false, false) => format!("profile {id}"),
            };
            CommandView {
                name,
                commands: Vec::from_iter(spec.description.script.clone().or_else(|| command_of(profile?))),
                request: request.map(|Resources { cores, memory, .. }| Amount { cores, memory }),
                busy_cores: busy_cores(&executors),
                peak_memory: None,
            }
        };
        Ok(by_profile.into_iter().map(view).collect())
    }
}

fn command_of(profile: &Profile) -> Option<String> {
    let Program::Service(command) = &profile.program else { return None };
    Some(spark::launched_command(&command.arguments).map_or_else(|| command_line(&command.arguments), command_line))
}

fn busy_cores(executors: &[ExecutorRecord]) -> Option<f64> {
    let cpu: f64 = executors.iter().map(|executor| executor.metering.cpu.as_secs_f64()).sum();
    let ran: f64 = executors.iter().map(|executor| executor.last_metered().since(executor.started).as_secs_f64()).sum();
    (ran > 0.0).then(|| cpu / ran)
}
