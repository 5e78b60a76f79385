//! The messages of the REST protocol.

use std::collections::BTreeMap;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use hearth_common::spark::{Driver, Properties, property_of};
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
        let (mut properties, given) = (Properties(as_texts(self.spark_properties)), self.app_args.unwrap_or_default());
        arguments.extend(if name == SPARK_SUBMIT { take_settings(given, &mut properties) } else { given });
        Ok(Driver {
            is_python: name.ends_with(".py")
                || (name == SPARK_SUBMIT && arguments.iter().any(|it| it.ends_with(".py"))),
            name,
            arguments: arguments.into_iter().map(Into::into).collect(),
            properties,
            variables: as_texts(self.environment_variables.unwrap_or_default()),
        })
    }
}

/// Moves spark-submit's options into `properties`, where they size and place the driver and are erased with it.
/// Returns the other words.
fn take_settings(words: Vec<String>, properties: &mut Properties) -> Vec<String> {
    let (mut words, mut others) = (words.into_iter().peekable(), Vec::new());
    while let Some(word) = words.next_if(|word| word.starts_with('-')) {
        let (option, attached) = word.split_once('=').map_or((&*word, None), |(option, value)| (option, Some(value)));
        let is_switch = ["--verbose", "-v", "--supervise", "--load-spark-defaults"].contains(&option);
        let value = attached.map(str::to_owned).or_else(|| words.next_if(|_| !is_switch));
        match (option, value.as_deref(), property_of(option)) {
            ("--conf" | "-c", Some(setting), _) if let Some((key, value)) = setting.split_once('=') => {
                properties.set(key, value)
            }
            ("--supervise", ..) => properties.set("spark.driver.supervise", "true"),
            ("--master", ..) => {}
            (_, Some(value), Some(key)) => properties.set(key, value),
            _ => others.extend([option.to_owned()].into_iter().chain(value)),
        }
    }
    others.into_iter().chain(words).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spark_submits_own_options_become_properties() {
        let (mut properties, line) = (Properties::default(), "--queue=etl -v --conf k=a=b --class C a.jar --queue own");
        let others = take_settings(line.split(' ').map(str::to_owned).collect(), &mut properties);
        assert_eq!(others.join(" "), "-v --class C a.jar --queue own");
        assert_eq!((properties.get("spark.hearth.queue"), properties.get("k")), (Some("etl"), Some("a=b")));
    }
}
