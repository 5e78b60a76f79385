//! The end of a stream, from which the cause of a crash is told.

use std::collections::VecDeque;

use hearth_common::model::task::STDERR_TAIL_BYTES;

/// A JVM's stack trace takes this much, and what Spark logs as it stops comes after it.
const WINDOW_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Tail(VecDeque<u8>);

impl Tail {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        let bytes = &bytes[bytes.len().saturating_sub(WINDOW_BYTES)..];
        self.0.drain(..(self.0.len() + bytes.len()).saturating_sub(WINDOW_BYTES));
        self.0.extend(bytes);
    }

    /// The exception that ended a JVM, with its root cause. Otherwise the last lines, without a JVM's stack frames.
    pub(super) fn last_words(&mut self) -> String {
        let text = String::from_utf8_lossy(self.0.make_contiguous());
        let lines = Vec::from_iter(text.split_inclusive('\n').filter(|line| !is_frame(line)));
        if let Some(exception) = fatal_exception(&lines) {
            return exception;
        }
        let text = lines.concat();
        text[text.ceil_char_boundary(text.len().saturating_sub(STDERR_TAIL_BYTES))..].to_owned()
    }

    /// The exception of a Python traceback that ends the stream. spark-submit sends Python's to standard output.
    pub(super) fn final_python_exception(&mut self) -> Option<String> {
        let text = String::from_utf8_lossy(self.0.make_contiguous());
        let (_, traceback) = text.rsplit_once("Traceback (most recent call last):\n")?;
        let mut lines = traceback.lines().skip_while(|line| line.starts_with(' '));
        let thrown = lines.next()?;
        // Spark's own exceptions run over many lines.
        let is_final = thrown.starts_with("py4j.") || thrown.starts_with("pyspark.") || lines.all(str::is_empty);
        is_final.then(|| shortened(thrown))
    }
}

fn is_frame(line: &str) -> bool {
    line.starts_with("\tat ") || (line.starts_with("\t... ") && line.trim_end().ends_with(" more"))
}

fn fatal_exception(lines: &[&str]) -> Option<String> {
    const OF_MAIN: &str = "Exception in thread \"main\" ";
    // Spark's executors exit on one in any thread, and log it on the next line.
    const OF_SPARK: &str = "Uncaught exception in thread";
    let start = lines.iter().rposition(|line| line.starts_with(OF_MAIN) || line.contains(OF_SPARK))?;
    let thrown = lines[start].strip_prefix(OF_MAIN).or(lines.get(start + 1).copied())?;
    let root_cause = lines[start..].iter().copied().rfind(|line| line.starts_with("Caused by: "));
    Some([thrown].into_iter().chain(root_cause).map(shortened).collect())
}

/// Two of these fit in a cause.
fn shortened(line: &str) -> String {
    line[..line.floor_char_boundary(STDERR_TAIL_BYTES / 2 - 1)].trim_end().to_owned() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exception_of_a_jvm_is_found_behind_its_frames_and_later_lines() {
        let (frames, noise) = ("\tat a.B.c(B.java:1)\n".repeat(200), "INFO stopping\n".repeat(200));
        let thrown = format!(
            "{noise}Exception in thread \"main\" a.Outer\n{frames}Caused by: a.Inner: why\n\t... 3 more\n{noise}"
        );
        for (stream, words) in [
            (thrown, "a.Outer\nCaused by: a.Inner: why\n".to_owned()),
            (format!("ERROR Uncaught exception in thread T\na.Error: heap\n{frames}"), "a.Error: heap\n".to_owned()),
            (format!("WARN a.Harmless\n{frames}no licence"), "WARN a.Harmless\nno licence".to_owned()),
            ("é".repeat(WINDOW_BYTES), "é".repeat(STDERR_TAIL_BYTES / 2)),
        ] {
            let mut tail = Tail::default();
            stream.as_bytes().chunks(1_000).for_each(|chunk| tail.push(chunk));
            assert_eq!(tail.last_words(), words);
        }
    }

    #[test]
    fn a_python_traceback_counts_only_at_the_end() {
        let traceback = "42\nTraceback (most recent call last):\n  File \"a.py\", line 1\n    1 / 0\n";
        for (rest, exception) in [
            ("ZeroDivisionError: division by zero\n", Some("ZeroDivisionError: division by zero\n")),
            (
                "pyspark.errors.AnalysisException: no table\n'Project [a]\n",
                Some("pyspark.errors.AnalysisException: no table\n"),
            ),
            ("KeyError: 1\ngoing on\n", None),
        ] {
            let mut tail = Tail::default();
            tail.push(format!("{traceback}{rest}").as_bytes());
            assert_eq!(tail.final_python_exception().as_deref(), exception);
        }
    }
}
