//! The chosen logs from their start, one after another.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use hearth_common::view::ApplicationView;

use super::choice::{ChosenLog, LogQuery};
use super::gaps::Gaps;
use super::reader::Reader;
use crate::web::context::Caller;
use crate::web::error::HttpResult;

pub(in crate::web) struct Whole {
    reader: Reader,
    /// The first is the one that is being read.
    logs: VecDeque<ChosenLog>,
    is_open: bool,
    is_partial: bool,
    gaps: Gaps,
}

impl Whole {
    pub(in crate::web) async fn choose(caller: Caller, app: &ApplicationView, query: &LogQuery) -> HttpResult<Self> {
        let logs = query.select(&caller, app).await?.into();
        let reader = Reader::new(caller, app.id.clone(), query);
        Ok(Self { reader, logs, is_open: false, is_partial: query.partial, gaps: Gaps::default() })
    }

    pub(in crate::web) async fn next(&mut self) -> HttpResult<Option<Bytes>> {
        while let Some(log) = self.logs.front() {
            let reading = async {
                if !mem::replace(&mut self.is_open, true) {
                    self.reader.open(log.id).await?;
                }
                self.reader.next().await
            };
            match reading.await {
                Ok(Some(chunk)) => return Ok(Some(chunk)),
                Ok(None) => {}
                Err(cause) if self.is_partial => self.gaps.add(log, &cause),
                Err(cause) => return Err(cause),
            }
            self.logs.pop_front();
            self.is_open = false;
        }
        let gaps = mem::take(&mut self.gaps).lines();
        Ok((!gaps.is_empty()).then(|| gaps.into()))
    }
}
