//! What an application waits for before it asks for anything: `--after` and `--after-any`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::application::ApplicationState;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Dependency {
    /// The master takes only an id. Whoever submits looks a name up first, as the new application may have the same.
    pub app: String,
    /// With `false`, any end will do.
    pub must_succeed: bool,
}

impl Dependency {
    pub fn list(after: &[String], after_any: &[String]) -> Vec<Self> {
        let with = |must_succeed| move |app: &String| Self { app: app.clone(), must_succeed };
        after.iter().map(with(true)).chain(after_any.iter().map(with(false))).collect()
    }

    pub fn is_met_by(&self, state: ApplicationState) -> bool {
        if self.must_succeed { state == ApplicationState::Finished } else { state.is_over() }
    }
}
