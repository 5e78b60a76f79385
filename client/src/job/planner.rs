//! Resolves a configured job into what the master and a driver are given.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

use hearth_common::model::application::{
    ApplicationDescription, Count, ExecutorDemand, Profile, Program, ServiceCommand, Sizing, WorkingDirectory,
};
use hearth_common::model::environment::{Environment, Inheritance, Surroundings};
use hearth_common::model::quantity::Quantity;
use hearth_common::model::resources::Resources;
use hearth_common::model::warning::Warning;
use hearth_common::text::{OsText, count};
use hearth_common::units::{Size, Span};

use super::configured::Configured;
use super::inputs::{DataListing, Inputs};
use super::items::ItemFiles;
use super::mistake::{JobError, Mistake, Mistakes, Place, Placed};
use super::settings::time_limit;
use super::shipping::Shipment;
use super::step::{Run, Source, Step};
use super::values::{MAX_TASKS, Selection, Variable, too_many_tasks};
use super::{items, outputs, sheet, surroundings, values, warnings};
use crate::plan::{self, Command, Descent, Items, Only, PLAN_VERSION, Plan, Printing, StepIndex};
use crate::run::Work;
use crate::shell;

const MAX_DEFAULT_PARTITIONS: u32 = 200;
const MAX_ENVIRONMENT: Size = Size(256 << 20);
/// About what one variable takes in memory, beyond its text.
const VARIABLE_OVERHEAD: usize = 64;

pub(crate) struct Resolved {
    /// Its workload is an attached one. Detaching the application changes that.
    pub(crate) description: ApplicationDescription,
    pub(crate) work: Work,
    pub(crate) shipment: Shipment,
    pub(crate) warnings: Vec<String>,
}

impl Resolved {
    /// For `hearth run`: whatever the defaults say, its task runs at most once, on one executor of its own size.
    pub(crate) fn make_interactive(&mut self) {
        let Work::Tasks(plan) = &mut self.work else { return };
        plan.is_interactive = true;
        (plan.printing, plan.allocation) = (Printing::Logged, plan::Allocation::default());
        plan.scheduling = plan::Scheduling { max_losses: 0, ..plan::Scheduling::default() };
        plan.steps.iter_mut().for_each(|step| step.retries = 0);
    }
    /// For an embedded cluster: nothing leaves the machine, so the tasks get the credentials too.
    pub(crate) fn share_credentials(&mut self) {
        if let Some(Inheritance::Submitter(surroundings)) = self.work.inheritance_mut() {
            surroundings.unstored = std::mem::take(&mut surroundings.withheld);
        }
    }
}

/// Reads the job's items, finds its inputs and checks its outputs. It writes nothing.
pub(crate) fn resolve(configured: &Configured, data: &DataListing) -> Result<Resolved, JobError> {
    let Configured { job, settings, .. } = configured;
    let mut planner = Planner {
        configured,
        data,
        item_files: ItemFiles::new(&job.origin),
        positions: job.steps.iter().enumerate().map(|(position, step)| (&*step.name.value, position)).collect(),
        shapes: Vec::new(),
        tasks_left: MAX_TASKS.into(),
        mistakes: Mistakes::default(),
        warnings: Vec::new(),
        surroundings: Surroundings::default(),
    };
    let (shipment, env) = (planner.shipment(), planner.shared_environment());
    let cwd = planner.working_directory(&shipment);
    let cwd = planner.mistakes.keep(cwd).unwrap_or_default();
    let mut script = None;
    let work = if settings.work.service {
        let command = planner.command(&job.steps[0], &job.steps[0].run.value);
        script = matches!(command, Command::Script(_)).then(|| command.shown());
        Work::Service(vec![planner.service(&job.steps[0], &command, &env, cwd)])
    } else {
        Work::Tasks(Box::new(planner.plan(&env, cwd)))
    };
    if !planner.mistakes.is_empty() {
        return Err(planner.mistakes.into_error(job.document.as_ref()));
    }
    let warnings = job.steps.iter().filter_map(|step| planner.warning(step)).collect();
    let description =
        ApplicationDescription { ships_files: !shipment.is_empty(), warnings, script, ..configured.description() };
    Ok(Resolved { description, work, shipment, warnings: planner.warnings })
}

struct Planner<'a> {
    configured: &'a Configured,
    data: &'a DataListing,
    item_files: ItemFiles<'a>,
    positions: HashMap<&'a str, StepIndex>,
    /// The shape of each step that is planned so far.
    shapes: Vec<Shape>,
    /// How many more tasks the job may have.
    tasks_left: u64,
    mistakes: Mistakes,
    warnings: Vec<String>,
    surroundings: Surroundings,
}

#[derive(Clone)]
struct Shape {
    partitions: u32,
    /// Of its items' columns or axes, if it has items.
    fields: Option<Rc<[String]>>,
    /// The step's lines come from a shuffle, perhaps through other steps.
    is_shuffled: bool,
}

impl Planner<'_> {
    fn shipment(&mut self) -> Shipment {
        let Configured { job, settings, merged, .. } = self.configured;
        let mut shipment = Shipment::default();
        for (path, place) in settings.surroundings.file.iter().zip(merged.given().places("file")) {
            let added = job.origin.locate(path).and_then(|path| shipment.add(path, job.origin.folder()?.as_deref()));
            self.mistakes.keep(added.map_err(|mistake| mistake.at(place)));
        }
        shipment
    }

    fn working_directory(&self, shipment: &Shipment) -> Result<WorkingDirectory, Mistake> {
        let Configured { job, settings, .. } = self.configured;
        Ok(match &settings.surroundings.cwd {
            Some(folder) => {
                let folder = job.origin.locate(folder).map_err(|mistake| mistake.at(&self.configured.place("cwd")))?;
                WorkingDirectory::Required(folder.into())
            }
            None if !shipment.is_empty() => WorkingDirectory::Files,
            None => job.origin.folder()?.map(|folder| WorkingDirectory::Preferred(folder.into())).unwrap_or_default(),
        })
    }

    fn shared_environment(&mut self) -> Environment {
        let Configured { job, settings, merged, .. } = self.configured;
        let mut env = Environment::default();
        let export = settings.surroundings.export_env;
        let inherited =
            job.origin.surroundings(export).map_err(|mistake| mistake.at(&self.configured.place("export_env")));
        self.surroundings = self.mistakes.keep(inherited).unwrap_or_default();
        for (variable, place) in settings.surroundings.env.iter().zip(merged.given().places("env")) {
            self.set(&mut env, variable, place);
        }
        let bytes: usize =
            env.0.iter().map(|(name, value)| name.len() + value.as_bytes().len() + VARIABLE_OVERHEAD).sum();
        if bytes as u64 * job.steps.len() as u64 > MAX_ENVIRONMENT.0 {
            let problem = format!("each step gets a copy of the variables, and together they pass {MAX_ENVIRONMENT}");
            self.mistakes
                .add(Mistake::new(problem).fix("ship large values as a `file`").at(&self.configured.place("env")));
            env.0.clear();
        }
        env
    }

    fn environment(&mut self, step: &Step, shared: &Environment) -> Environment {
        let flags = &self.configured.flags.surroundings.env;
        let mut env = shared.clone();
        for own in step.env.iter().filter(|own| flags.iter().all(|flag| flag.name != own.value.name)) {
            self.set(&mut env, &own.value, &own.place);
        }
        env
    }

    fn set(&mut self, env: &mut Environment, variable: &Variable, place: &Place) {
        let value = self.configured.job.origin.value_of(variable).map_err(|mistake| mistake.at(place));
        self.surroundings.withheld.remove(&variable.name);
        env.0.extend(self.mistakes.keep(value).map(|value| (variable.name.clone(), value)));
    }

    fn warning(&self, step: &Step) -> Option<Warning> {
        self.configured.flags.tasks.signal.or(step.signal).or(self.configured.settings.tasks.signal)
    }

    fn named_resources(&self, step: &Step) -> BTreeMap<String, Quantity> {
        let Configured { settings, flags, .. } = self.configured;
        let mut named = BTreeMap::from_iter(settings.tasks.resource.clone());
        for (name, amount) in &step.resources {
            named.insert(name.clone(), values::resource_amount(*amount).expect("the steps have been checked"));
        }
        named.extend(flags.tasks.resource.clone());
        named.retain(|_, amount| !amount.is_zero());
        named
    }

    fn service(
        &mut self,
        step: &Step,
        command: &Command,
        shared: &Environment,
        cwd: WorkingDirectory,
    ) -> ExecutorDemand {
        let given = &self.configured.settings.executors;
        let mut env = self.environment(step, shared);
        let (arguments, _) = shell::arguments(command, false, &mut env);
        let memory = given.executor_memory.unwrap_or_default().0;
        let sizing = Sizing::new(given.executor_cores, memory, self.named_resources(step));
        let inheritance = Inheritance::Submitter(self.surroundings.clone());
        let program = Program::Service(ServiceCommand { arguments, env, inheritance, cwd });
        let profile = Profile { sizing, program, constraints: step.constraints.clone() };
        ExecutorDemand::new(profile, given.executors.or(given.max_executors).map_or(Count::All, Count::from))
    }

    fn plan(&mut self, env: &Environment, cwd: WorkingDirectory) -> Plan {
        let Configured { job, settings, .. } = self.configured;
        let steps: Vec<_> = job.steps.iter().map(|step| self.step(step, env)).collect();
        let recipe = Some(self.configured.recipe(&steps, self.item_files.files()));
        let only = settings.work.only.as_ref().and_then(|selection| {
            let only = self.only(selection).map_err(|mistake| mistake.at(&self.configured.place("only")));
            self.mistakes.keep(only)
        });
        let printing = match &settings.output {
            output if output.quiet => Printing::Logged,
            output if output.keep_order => Printing::Ordered,
            _ => Printing::Grouped,
        };
        let (overwrite, allocation, scheduling) =
            (settings.output.overwrite, settings.allocation(), settings.scheduling());
        let inheritance = Inheritance::Submitter(self.surroundings.clone());
        let plan = Plan {
            version: PLAN_VERSION,
            steps,
            only,
            cwd,
            inheritance,
            printing,
            overwrite,
            allocation,
            scheduling,
            is_interactive: false,
            recipe,
            descent: Descent { predecessors: self.configured.predecessors.clone(), ..Descent::default() },
        };
        let places: Vec<Place> = job.steps.iter().map(|step| step.output.as_ref()?.place.clone()).collect();
        outputs::check(&plan, &places, &mut self.mistakes);
        plan
    }

    fn step(&mut self, step: &Step, shared: &Environment) -> plan::Step {
        let Configured { job, settings, flags, .. } = self.configured;
        let source = self.source(step).map_err(|mistake| mistake.at(&step.name.place));
        let source = self.mistakes.keep(source).unwrap_or(plan::Source::Nothing);
        self.note_shape(step, &source);
        let output = step.output.as_ref().and_then(|Placed { value, place }| {
            self.mistakes.keep(job.origin.locate(value).map_err(|mistake| mistake.at(place)))
        });
        let (flags, tasks) = (&flags.tasks, &settings.tasks);
        let cores = flags.task_cores.or(step.cores.as_ref().map(|cores| cores.value)).or(tasks.task_cores).unwrap_or(1);
        if let Some(total) = settings.executors.total_cores.filter(|total| *total < cores) {
            let problem =
                format!("step `{}` needs {cores} cores, and the job may hold {total} in all", step.name.value);
            let place = step.cores.as_ref().and_then(|cores| cores.place.clone());
            self.mistakes.add(Mistake::new(problem).fix("raise `total_cores`").at(&place));
        }
        let memory = flags.task_memory.map(|size| size.0).or(step.memory).or(tasks.task_memory.map(|size| size.0));
        let mut env = self.environment(step, shared);
        if self.shapes.last().is_some_and(|shape| shape.is_shuffled) {
            surroundings::collate_bytewise(&mut env, &self.surroundings.variables);
        }
        plan::Step {
            name: step.name.value.clone(),
            command: self.command(step, &step.run.value),
            source,
            after: self.indices(&step.after),
            output: output.map(OsText::from),
            cache: step.cache,
            barrier: step.barrier,
            prefer: step.prefer.clone(),
            resources: Resources { cores, memory: memory.unwrap_or(0), named: self.named_resources(step) },
            constraints: step.constraints.clone(),
            retries: flags.retries.or(step.retries).or(tasks.retries).unwrap_or(0),
            timeout: time_limit(flags.task_timeout.or(step.timeout.map(Span)).or(tasks.task_timeout)),
            env,
            warning: self.warning(step),
            weight: step.weight,
        }
    }

    fn source(&mut self, step: &Step) -> Result<plan::Source, Mistake> {
        let origin = &self.configured.job.origin;
        let items = match &step.source {
            Source::Nothing => return Ok(plan::Source::Nothing),
            Source::From(parent) => return Ok(plan::Source::From(self.positions[&*parent.value])),
            Source::AfterEach(parent) => return Ok(plan::Source::AfterEach(self.positions[&*parent.value])),
            Source::Found(files) => return Ok(files.clone()),
            Source::Input(globs) => {
                let (splitting, unpacks) = (step.splitting(), step.unpack.as_ref().is_none_or(|unpack| unpack.value));
                let mut inputs =
                    Inputs { origin, data: self.data, splitting, unpacks, room: self.tasks_left, warning: None };
                let source = inputs.source(globs);
                self.warnings.extend(inputs.warning.map(|warning| format!("step `{}`: {warning}", step.name.value)));
                return source;
            }
            Source::Shuffle(parents) => {
                let parents = self.indices(parents);
                let widest = parents.iter().map(|parent| self.shapes[*parent].partitions).max().unwrap_or(1);
                let partitions =
                    step.partitions.as_ref().map_or(widest.clamp(1, MAX_DEFAULT_PARTITIONS), |given| given.value);
                let combine = step.combine.as_ref().map(|combine| self.command(step, &combine.value));
                return Ok(plan::Source::Shuffle { parents, partitions, combine });
            }
            Source::Each(listed) => {
                let checked = listed.texts().try_for_each(|item| items::check(item.as_bytes()));
                checked.map_err(|cause| Mistake::new(format!("an item of step `{}` {cause}", step.name.value)))?;
                listed.clone()
            }
            Source::EachLine(file) => self.item_files.lines(&file.value).map_err(|mistake| mistake.at(&file.place))?,
            Source::EachRow(file) => self.rows(step, &file.value).map_err(|mistake| mistake.at(&file.place))?,
        };
        Ok(plan::Source::Items(items))
    }

    fn rows(&mut self, step: &Step, file: &Path) -> Result<Items, Mistake> {
        let items = self.item_files.rows(file)?;
        if let Items::Rows { columns, rows } = &items
            && let Some(missing) = warnings::unknown_field(step, columns)
        {
            let unusable = |cause| Mistake::new(format!("cannot read items from {}: {cause}", file.display()));
            sheet::check_header(rows, &missing).map_err(unusable)?;
        }
        Ok(items)
    }

    fn note_shape(&mut self, step: &Step, source: &plan::Source) {
        let shape = |partitions| Shape { partitions, fields: None, is_shuffled: false };
        let shape = match source {
            plan::Source::Nothing => shape(1),
            plan::Source::Items(items) => {
                Shape { fields: Some(items.names().into_iter().map(str::to_owned).collect()), ..shape(items.count()) }
            }
            plan::Source::Files(splits) => shape(splits.len() as u32),
            plan::Source::Data(splits) => shape(splits.len() as u32),
            plan::Source::From(parent) => self.shapes[*parent].clone(),
            plan::Source::AfterEach(parent) => Shape { is_shuffled: false, ..self.shapes[*parent].clone() },
            plan::Source::Shuffle { partitions, .. } => Shape { is_shuffled: true, ..shape(*partitions) },
        };
        if !matches!(source, plan::Source::From(_)) {
            let left = self.tasks_left.checked_sub(shape.partitions.into());
            let left = left.ok_or_else(|| Mistake::new(too_many_tasks()).at(&step.name.place));
            self.tasks_left = self.mistakes.keep(left).unwrap_or(self.tasks_left);
        }
        if let plan::Source::Items(items) = source {
            self.warnings.extend(warnings::of_items(step, items));
        }
        self.warnings.extend(warnings::of_pieces(step, source));
        if let Some(fields) = &shape.fields {
            let marker = self.configured.settings.work.replace.to_string();
            self.warnings.extend(warnings::of_markers(step, &marker, fields));
            self.warnings.extend(warnings::of_unknown_field(step, fields));
        }
        self.shapes.push(shape);
    }

    fn only(&self, Selection { step: name, partitions }: &Selection) -> Result<Only, Mistake> {
        let known = self.configured.job.steps.iter().map(|step| &*step.name.value);
        let unknown = || Mistake::unknown("step", name, known).fix("`hearth check` lists the steps");
        let step = *self.positions.get(&**name).ok_or_else(unknown)?;
        let Some(numbers) = partitions else { return Ok(Only { step, partitions: None }) };
        let (available, mut chosen) = (self.shapes[step].partitions, BTreeSet::new());
        for range in &numbers.0 {
            for number in (0..u64::from(range.count)).map(|index| range.first + index * range.stride) {
                let missing = || {
                    let fix = format!("it has {}, counted from 0", count(available, "partition"));
                    Mistake::new(format!("step `{name}` has no partition {number}")).fix(fix)
                };
                chosen.insert(u32::try_from(number).ok().filter(|number| *number < available).ok_or_else(missing)?);
            }
        }
        Ok(Only { step, partitions: Some(chosen) })
    }

    fn command(&self, step: &Step, run: &Run) -> Command {
        let Configured { settings, flags, .. } = self.configured;
        let shells =
            [Some(&flags.tasks.shell), step.shell.as_ref().map(|shell| &shell.value), Some(&settings.tasks.shell)];
        let shell = shells.into_iter().flatten().find_map(|words| values::shell(words).ok());
        match run.clone() {
            Run::Shell(script) => match shell {
                None => Command::Script(script),
                Some(words) => {
                    let arguments = words.into_iter().chain([script]).map(OsText::from).collect();
                    Command::Arguments { arguments, marker: OsText::default() }
                }
            },
            Run::Arguments(arguments) => Command::Arguments { arguments, marker: settings.work.replace.clone() },
        }
    }

    fn indices(&self, names: &[Placed<String>]) -> Vec<StepIndex> {
        names.iter().map(|name| self.positions[&*name.value]).collect()
    }
}
