//! Handing output over: printed as it comes, in order or streamed, or committed to a folder.
//! A task is finished only once that is done.

use std::collections::BTreeMap;

use bytes::Bytes;
use hearth_common::application::Outcome;
use hearth_common::history::{AttemptState, BlocksRecord, Event, Locality};
use hearth_common::ids::{AttemptId, StageId};
use hearth_common::protocol::DriverToExecutor;
use hearth_common::task::{OutputStream, Payload};
use hearth_common::time::Timestamp;

use super::Scheduler;
use super::attempts::{Charge, Dismissal, Ended};
use crate::driver::dag::Sink;
use crate::driver::effect::{Delivery, DeliveryError, Effect};
use crate::driver::report::Summary;
use crate::driver::stage::Phase;
use crate::plan::Printing;

/// No task is launched while this much is on its way. A few are let through whatever their size.
const MAX_BYTES_UNDER_WAY: u64 = 4 << 20;
const MIN_UNDER_WAY: u32 = 4;
/// The memory that output may take while it waits for its turn. Blocks wait on their workers.
const ORDER_WINDOW_BYTES: u64 = 32 << 20;
/// About what a delivery takes besides its output.
const OVERHEAD_BYTES: u64 = 2 << 10;
const CONTRADICTION: &str = "it ran again and did not repeat what it had printed, which cannot be taken back";

#[derive(Debug, Default)]
pub(super) struct Deliveries {
    /// At most one for each task.
    parcels: BTreeMap<(StageId, u32), Parcel>,
    under_way: u32,
    bytes_under_way: u64,
    orders: BTreeMap<StageId, Order>,
}

#[derive(Debug)]
struct Parcel {
    ended: Ended,
    /// Its size, once the shell has it.
    under_way: Option<u64>,
    /// Its task was invalidated meanwhile.
    is_spoiled: bool,
}

/// Of a stage that prints in task order.
#[derive(Debug, Default)]
struct Order {
    next: u32,
    held_bytes: u64,
    /// A task whose block may yet turn out to be lost. Nothing may pass it.
    fetching: Option<u32>,
}

fn size(ended: &Ended, counts_blocks: bool) -> u64 {
    let size = |payload: &Payload| match payload {
        Payload::Inline(bytes) => bytes.len() as u64,
        Payload::Block { bytes } if counts_blocks => (*bytes).min(MAX_BYTES_UNDER_WAY),
        _ => 0,
    };
    OVERHEAD_BYTES + size(&ended.stdout) + size(&ended.stderr)
}

impl Deliveries {
    pub(super) fn is_empty(&self) -> bool {
        self.parcels.is_empty()
    }

    pub(super) fn of_stage(&self, stage: StageId) -> impl Iterator<Item = u32> {
        self.parcels.range((stage, 0)..=(stage, u32::MAX)).map(|((_, index), _)| *index)
    }

    /// Ordered output that waits only for the printer counts too.
    pub(super) fn is_congested(&self) -> bool {
        let is_fetching = self.orders.values().any(|order| order.fetching.is_some());
        let count = if is_fetching { self.parcels.len() as u32 } else { self.under_way };
        count >= MIN_UNDER_WAY && (is_fetching || self.bytes_under_way >= MAX_BYTES_UNDER_WAY)
    }

    pub(super) fn is_window_full(&self, stage: StageId) -> bool {
        self.orders.get(&stage).is_some_and(|order| order.held_bytes >= ORDER_WINDOW_BYTES)
    }

    /// The task that held output waits for.
    pub(super) fn next_to_print(&self, stage: StageId) -> Option<u32> {
        self.orders.get(&stage).filter(|order| order.held_bytes > 0).map(|order| order.next)
    }

    pub(super) fn rewind_order(&mut self, stage: StageId, index: u32) {
        self.orders.entry(stage).and_modify(|order| order.next = order.next.min(index));
    }

    pub(super) fn spoil(&mut self, stage: StageId, index: u32) {
        self.parcels.entry((stage, index)).and_modify(|parcel| parcel.is_spoiled = true);
    }
}

impl Scheduler {
    /// For an attempt that won, or one that failed for the last time.
    pub(super) fn begin_delivery(&mut self, mut ended: Ended, now: Timestamp) {
        let id = ended.record.id;
        let is_streamed = self.streamed == Some(id.stage);
        if is_streamed && self.stream.is_behind() && ended.product.is_some() {
            ended.product = None;
            ended.mark(AttemptState::Failed, CONTRADICTION);
        }
        let stage = &mut self.stages[id.stage];
        stage.set_phase(id.index, Phase::Delivering);
        stage.set.iter_mut().for_each(|set| set.forget(id.index));
        let prints = stage.plan.sink == Sink::Print;
        let commits = stage.plan.folder().is_some() && ended.product.is_some() && ended.attempt.delivers;
        if !prints && !commits {
            ended.stdout = Payload::Empty;
        }
        stage.has_printed |= prints && ended.stdout != Payload::Empty;

        // What was streamed is printed only when the printer has come to the empty delivery behind it.
        if !commits && !is_streamed && ended.stdout == Payload::Empty && ended.stderr == Payload::Empty {
            self.complete(ended, now);
            return self.deliver_in_order(id.stage);
        }
        let held_bytes = size(&ended, false);
        self.deliveries.parcels.insert((id.stage, id.index), Parcel { ended, under_way: None, is_spoiled: false });
        if prints && self.plan.printing == Printing::Ordered {
            self.deliveries.orders.entry(id.stage).or_default().held_bytes += held_bytes;
            self.deliver_in_order(id.stage);
        } else {
            self.hand_over(id.stage, id.index, commits);
        }
    }

    pub(super) fn deliver_in_order(&mut self, id: StageId) {
        while let Some(order) = self.deliveries.orders.get_mut(&id).filter(|order| order.fetching.is_none()) {
            let (stage, index) = (&self.stages[id], order.next);
            if index == stage.plan.partitions || matches!(stage.task(index).phase(), Phase::Pending | Phase::Running) {
                return;
            }
            order.next += 1;
            self.profiles[stage.plan.profile.index()].must_reoffer |= order.held_bytes >= ORDER_WINDOW_BYTES;
            let Some(Parcel { ended, under_way, .. }) = self.deliveries.parcels.get(&(id, index)) else { continue };
            if [&ended.stdout, &ended.stderr].iter().any(|payload| matches!(payload, Payload::Block { .. })) {
                order.fetching = Some(index);
            }
            if under_way.is_none() {
                order.held_bytes -= size(ended, false);
                self.hand_over(id, index, false);
            }
        }
    }

    fn hand_over(&mut self, id: StageId, index: u32, commits: bool) {
        if commits {
            self.unseal_folder(id);
        }
        let folder = self.output_folder(id).filter(|_| commits);
        let Some(Parcel { ended, under_way, .. }) = self.deliveries.parcels.get_mut(&(id, index)) else { return };
        self.deliveries.bytes_under_way += *under_way.insert(size(ended, true));
        self.deliveries.under_way += 1;
        self.out.emit(Effect::Deliver(Delivery {
            attempt: ended.record.id,
            executor: ended.attempt.executor,
            worker: self.cluster.worker(ended.attempt.worker).info.address.clone(),
            stdout: ended.stdout.clone(),
            stderr: ended.stderr.clone(),
            folder,
        }));
    }

    pub(in crate::driver) fn handle_delivered(
        &mut self,
        id: AttemptId,
        result: Result<(), DeliveryError>,
        now: Timestamp,
    ) {
        if let Err(error @ (DeliveryError::OutputClosed | DeliveryError::Failed(_))) = result {
            return self.handle_output_failure(error, now);
        }
        let Some(parcel) = self.deliveries.parcels.remove(&(id.stage, id.index)) else { return };
        let Parcel { mut ended, under_way, is_spoiled } = parcel;
        self.deliveries.bytes_under_way -= under_way.unwrap_or(0);
        self.deliveries.under_way -= 1;
        self.deliveries.orders.entry(id.stage).and_modify(|order| _ = order.fetching.take_if(|at| *at == id.index));
        match result {
            _ if ended.product.is_none() => self.complete(ended, now),
            _ if is_spoiled => {
                Dismissal::StaleInput.mark(&mut ended);
                self.discard(ended, Charge::Nothing, now);
            }
            Err(DeliveryError::Unavailable(cause)) => {
                (ended.product, ended.stdout, ended.stderr) = (None, Payload::Empty, Payload::Empty);
                ended.mark(AttemptState::Lost, format_args!("its output could not be fetched: {cause}"));
                self.discard(ended, Charge::Loss, now);
            }
            _ => self.complete(ended, now),
        }
        self.deliver_in_order(id.stage);
    }

    fn handle_output_failure(&mut self, error: DeliveryError, now: Timestamp) {
        let outcome = match error {
            DeliveryError::OutputClosed => Outcome::Killed,
            DeliveryError::Failed(cause) | DeliveryError::Unavailable(cause) => Outcome::Failed(cause),
        };
        self.is_output_closed |= outcome == Outcome::Killed && self.outcome.is_none();
        self.abandon(outcome, now);
    }

    pub(super) fn drop_deliveries(&mut self, now: Timestamp) {
        for ((id, index), Parcel { mut ended, .. }) in std::mem::take(&mut self.deliveries).parcels {
            if ended.product.is_none() {
                self.complete(ended, now);
                continue;
            }
            ended.mark(AttemptState::Killed, "its application ended before its output was delivered");
            self.out.record(Event::Attempt(ended.record), now);
            self.rest(id, index, Phase::Resting);
        }
    }

    /// The output is delivered, so the task has finished or failed.
    fn complete(&mut self, mut ended: Ended, now: Timestamp) {
        let (id, attempt) = (ended.record.id, ended.attempt);
        let Some(made) = &ended.product else {
            self.summary.failed_tasks += 1;
            if self.summary.failures.len() < Summary::MAX_FAILURES {
                self.summary.failures.push(ended.record.clone());
            }
            self.out.record(Event::Attempt(ended.record), now);
            return self.rest(id.stage, id.index, Phase::Failed);
        };
        if let Some(before) = self.stages[id.stage].blocks.products.get(id.index as usize).copied() {
            if before.is_some_and(|before| before.checksum != made.checksum) {
                self.invalidate_readers(id.stage, id.index, now);
                if !attempt.delivers && self.stages[id.stage].plan.folder().is_some() {
                    self.invalidate(id.stage, vec![id.index], now);
                    ended.mark(AttemptState::Killed, "it gave other data than it had committed");
                    return self.discard(ended, Charge::Nothing, now);
                }
            }
            self.store_product(id, &attempt, made);
            ended.record.blocks = Some(BlocksRecord { checksum: made.checksum, kept: made.kept });
        }
        let stage = &mut self.stages[id.stage];
        if attempt.stage_attempt == stage.attempt {
            stage.failed_attempts = 0;
        }
        if stage.set_finished(id.index, true) {
            self.summary.finished_tasks += 1;
            self.summary.located_tasks += u64::from(attempt.locality != Locality::NoPref);
            self.summary.local_tasks += u64::from(attempt.locality < Locality::NoPref);
        }
        self.out.record(Event::Attempt(ended.record), now);
        self.blame_other_nodes(id.stage, id.index, self.cluster.worker(attempt.worker).node, now);
        self.rest(id.stage, id.index, Phase::Resting);
    }

    pub(super) fn handle_task_output(&mut self, id: AttemptId, stream: OutputStream, bytes: Bytes, now: Timestamp) {
        let length = bytes.len();
        let accepted = if stream == OutputStream::Stdout { self.stream.accept(bytes) } else { Ok(bytes) };
        let Ok(bytes) = accepted else { return self.fail_stage(id.stage, CONTRADICTION, now) };
        if bytes.len() < length {
            self.handle_printed(id, Ok((length - bytes.len()) as u64), now);
        }
        if !bytes.is_empty() {
            self.stages[id.stage].has_printed |= stream == OutputStream::Stdout;
            self.out.emit(Effect::Print { attempt: id, stream, bytes });
        }
    }

    pub(in crate::driver) fn handle_printed(
        &mut self,
        id: AttemptId,
        result: Result<u64, DeliveryError>,
        now: Timestamp,
    ) {
        match (result, self.attempts.get(&id)) {
            (Err(error), _) => self.handle_output_failure(error, now),
            (Ok(bytes), Some(attempt)) => {
                let taken = DriverToExecutor::OutputTaken { attempt: id, bytes: self.stream.take(bytes) };
                self.pool.send(attempt.executor, taken);
            }
            (Ok(_), None) => {}
        }
    }
}
