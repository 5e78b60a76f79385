//! Searching the applications, for the API and the page.

use hearth_common::model::application::ApplicationState;
use hearth_common::protocol::ApplicationFilter;
use serde::Deserialize;
use utoipa::IntoParams;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ListQuery {
    pub state: Option<ApplicationState>,
    /// A part of the name, with ASCII letters in any case, or a whole id.
    pub name: Option<String>,
    pub user: Option<String>,
    /// This queue, or one inside it.
    pub queue: Option<String>,
    #[serde(default)]
    pub offset: u32,
    #[param(default = 100, minimum = 1, maximum = 5000)]
    pub limit: Option<u32>,
}

impl ListQuery {
    pub(super) fn filter(&self) -> ApplicationFilter {
        // A form sends its blank fields too.
        let given =
            |text: &Option<String>| text.as_deref().map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned);
        ApplicationFilter {
            state: self.state,
            name: given(&self.name),
            user: given(&self.user),
            queue: given(&self.queue),
        }
    }
}
