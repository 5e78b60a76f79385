//! How spark-submit turns its options and files into properties.

/// Each of these options is another way to write a property, and wins over it.
const PROPERTY_OPTIONS: [(&str, &str); 21] = [
    ("--archives", "spark.archives"),
    ("--deploy-mode", "spark.submit.deployMode"),
    ("--driver-class-path", "spark.driver.extraClassPath"),
    ("--driver-cores", "spark.driver.cores"),
    ("--driver-java-options", "spark.driver.extraJavaOptions"),
    ("--driver-library-path", "spark.driver.extraLibraryPath"),
    ("--driver-memory", "spark.driver.memory"),
    ("--exclude-packages", "spark.jars.excludes"),
    ("--executor-cores", "spark.executor.cores"),
    ("--executor-memory", "spark.executor.memory"),
    ("--files", "spark.files"),
    ("--jars", "spark.jars"),
    ("--keytab", "spark.kerberos.keytab"),
    ("--name", "spark.app.name"),
    ("--num-executors", "spark.executor.instances"),
    ("--packages", "spark.jars.packages"),
    ("--principal", "spark.kerberos.principal"),
    ("--py-files", "spark.submit.pyFiles"),
    ("--queue", "spark.hearth.queue"),
    ("--repositories", "spark.jars.repositories"),
    ("--total-executor-cores", "spark.cores.max"),
];

pub fn property_of(option: &str) -> Option<&'static str> {
    PROPERTY_OPTIONS.iter().find(|(name, _)| *name == option).map(|(_, key)| *key)
}

/// What Spark keeps of a value in a properties file. Line ends stay, since they may be a record's delimiter.
pub fn trim(value: &str) -> &str {
    value.trim_matches(|c: char| c <= ' ' && !matches!(c, '\r' | '\n'))
}
