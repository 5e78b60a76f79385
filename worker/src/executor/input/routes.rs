//! How an executor reaches other workers: directly or, where that link is broken, by way of the master.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hearth_common::model::ids::WorkerId;
use hearth_common::model::task::Holder;
use hearth_common::protocol::remote::dial_through_master;
use hearth_common::transport::{Connection, Endpoint, Masters, TransportError};

/// How long one route is dialled alone. A broken link often answers nothing, and a dial waits much longer for that.
const HEAD_START: Duration = Duration::from_secs(2);
/// How long a detour is preferred, before the direct link gets another try.
const DETOUR_LIFE: Duration = Duration::from_secs(60);

/// The workers that the direct link did not reach, each with the time of that.
#[derive(Default)]
pub(crate) struct Routes(Mutex<BTreeMap<WorkerId, Instant>>);

impl Routes {
    /// If both routes fail, the error is the direct one's.
    pub(crate) async fn dial(
        &self,
        endpoint: &Endpoint,
        master: &Masters,
        holder: &Holder,
    ) -> Result<Connection, TransportError> {
        let direct = async {
            // A worker that restarts in place cuts the handshakes under way. Its link is sound.
            match endpoint.dial_worker(&holder.address).await {
                Err(TransportError::Closed) => endpoint.dial_worker(&holder.address).await,
                dialled => dialled,
            }
        };
        let detour = dial_through_master(endpoint, master, holder.worker.clone());
        if self.prefers_detour(&holder.worker) {
            return first_success(detour, direct).await.map_err(|(_, direct)| direct);
        }
        let detour = async { detour.await.inspect(|_| self.avoid_direct_link(holder)) };
        first_success(direct, detour).await.map_err(|(direct, _)| direct)
    }

    pub(super) fn avoid_direct_link(&self, Holder { worker, address }: &Holder) {
        if self.detours().insert(worker.clone(), Instant::now()).is_none() {
            log::warn!("no data comes from worker {worker} at {address}, so this executor asks the master to relay it");
        }
    }

    fn prefers_detour(&self, worker: &WorkerId) -> bool {
        self.detours().get(worker).is_some_and(|since| since.elapsed() < DETOUR_LIFE)
    }

    fn detours(&self) -> MutexGuard<'_, BTreeMap<WorkerId, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `second` starts once `first` has failed or used up its head start.
async fn first_success<T, E>(
    first: impl Future<Output = Result<T, E>>,
    second: impl Future<Output = Result<T, E>>,
) -> Result<T, (E, E)> {
    let (mut first, mut second) = (pin!(first), pin!(second));
    let first_error = match tokio::time::timeout(HEAD_START, &mut first).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error,
        Err(_still_trying) => tokio::select! {
            biased;
            outcome = &mut first => match outcome {
                Ok(value) => return Ok(value),
                Err(error) => error,
            },
            outcome = &mut second => return match outcome {
                Ok(value) => Ok(value),
                Err(second_error) => first.await.map_err(|first_error| (first_error, second_error)),
            },
        },
    };
    second.await.map_err(|second_error| (first_error, second_error))
}
