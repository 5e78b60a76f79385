//! The messages of the REST protocol.

use std::collections::BTreeMap;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use hearth_common::spark::{Driver, Properties};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// The release of Spark whose protocol this is.
const SERVER_SPARK_VERSION: &str = "4.0.0";
/// As the main class, it makes the arguments spark-submit's own. That is how this protocol runs Python.
const SPARK_SUBMIT: &str = "org.apache.spark.deploy.SparkSubmit";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CreateRequest {
    action: String,
    app_resource: Option<String>,
    main_class: Option<String>,
    app_args: Option<Vec<String>>,
    /// Scripts also write numbers and booleans here, which Spark reads as text.
    spark_properties: BTreeMap<String, Value>,
    environment_variables: Option<BTreeMap<String, Value>>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

impl CreateRequest {
    pub(super) fn token(&self) -> Option<&str> {
        self.spark_properties.get("spark.hearth.token")?.as_str()
    }

    pub(super) fn unknown_fields(&self) -> Option<Vec<String>> {
        let is_known = |name: &str| ["clientSparkVersion", "message"].contains(&name);
        let unknown = Vec::from_iter(self.others.keys().filter(|name| !is_known(name)).cloned());
        (!unknown.is_empty()).then_some(unknown)
    }

    pub(super) fn into_driver(self) -> Result<Driver, String> {
        if self.action != "CreateSubmissionRequest" {
            return Err("the action must be CreateSubmissionRequest".to_owned());
        }
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let (name, mut arguments) = match (given(self.main_class), given(self.app_resource)) {
            (Some(class), _) if class == SPARK_SUBMIT => (class, Vec::new()),
            (Some(class), Some(resource)) => (class.clone(), vec!["--class".to_owned(), class, resource]),
            (None, Some(resource)) => (resource.rsplit('/').next().unwrap_or_default().to_owned(), vec![resource]),
            (_, None) => return Err("appResource is missing: give a URL that the workers can read".to_owned()),
        };
        arguments.extend(self.app_args.unwrap_or_default());
        Ok(Driver {
            is_python: name.ends_with(".py")
                || (name == SPARK_SUBMIT && arguments.iter().any(|it| it.ends_with(".py"))),
            name,
            arguments: arguments.into_iter().map(Into::into).collect(),
            properties: Properties(as_texts(self.spark_properties)),
            variables: as_texts(self.environment_variables.unwrap_or_default()),
        })
    }
}

fn as_texts(values: BTreeMap<String, Value>) -> BTreeMap<String, String> {
    let as_text = |(key, value)| match value {
        Value::Null => None,
        Value::String(text) => Some((key, text)),
        other => Some((key, other.to_string())),
    };
    values.into_iter().filter_map(as_text).collect()
}

/// `fields` is an object. Those that are null are left out. Airflow reads a line at a time, and splits it at " : ".
pub(super) fn response(status: StatusCode, action: &str, mut fields: Value) -> HttpResponse {
    (fields["action"], fields["serverSparkVersion"]) = (action.into(), SERVER_SPARK_VERSION.into());
    let present = fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let lines = Vec::from_iter(present.map(|(name, value)| format!("  \"{name}\" : {value}")));
    HttpResponse::build(status)
        .content_type("application/json;charset=utf-8")
        .body(format!("{{\n{}\n}}\n", lines.join(",\n")))
}
