//! A fragment's metrics as they travel, and their sums for `EXPLAIN ANALYZE`.

use std::time::Duration;

use datafusion::physical_plan::metrics::{Metric, MetricType, MetricValue};
use datafusion::physical_plan::{ExecutionPlan, displayable};
use serde::{Deserialize, Serialize};

/// One operator.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Line {
    depth: usize,
    name: String,
    text: String,
    figures: Vec<Figure>,
    pub spilled_bytes: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct Figure {
    name: String,
    value: u64,
    is_nanos: bool,
}

/// The operators of `plan`, from the top.
pub(crate) fn lines(plan: &dyn ExecutionPlan, depth: usize) -> Vec<Line> {
    let metrics = plan.metrics().unwrap_or_default();
    let figure = |metric: &std::sync::Arc<Metric>| {
        let is_nanos = match metric.value() {
            MetricValue::ElapsedCompute(_) | MetricValue::Time { .. } => true,
            MetricValue::PruningMetrics { .. }
            | MetricValue::Ratio { .. }
            | MetricValue::Custom { .. } => return None,
            _ => false,
        };
        let (name, value) = (
            metric.value().name().to_owned(),
            metric.value().as_usize() as u64,
        );
        Some(Figure {
            name,
            value,
            is_nanos,
        })
    };
    let shown = metrics
        .clone()
        .filter_by_metric_types(&[MetricType::Summary]);
    let shown = shown
        .aggregate_by_name()
        .sorted_for_display()
        .timestamps_removed();
    let own = Line {
        depth,
        name: plan.name().to_owned(),
        text: displayable(plan)
            .one_line()
            .to_string()
            .trim_end()
            .to_owned(),
        figures: shown.iter().filter_map(figure).collect(),
        spilled_bytes: metrics.spilled_bytes().unwrap_or(0),
    };
    let below = plan.children().into_iter();
    [own]
        .into_iter()
        .chain(below.flat_map(|child| lines(child.as_ref(), depth + 1)))
        .collect()
}

/// One stage: its tasks added up, under the text of the first. Workers fit their fragments to their own
/// files, so tasks that came to differ are shown apart.
pub(crate) fn stage<'a>(
    number: usize,
    tasks: impl Iterator<Item = (&'a str, &'a [Line])>,
) -> Vec<String> {
    let mut alike: Vec<(Vec<&str>, Vec<Line>)> = Vec::new();
    for (worker, lines) in tasks {
        let is_same = |sum: &[Line]| {
            sum.iter()
                .map(|it| &it.name)
                .eq(lines.iter().map(|it| &it.name))
        };
        match alike.iter_mut().find(|(_, sum)| is_same(sum)) {
            Some((workers, sum)) => {
                workers.push(worker);
                sum.iter_mut()
                    .zip(lines)
                    .for_each(|(sum, line)| sum.add(line));
            }
            None => alike.push((vec![worker], lines.to_vec())),
        }
    }
    let shown = |(workers, sum): (Vec<&str>, Vec<Line>)| {
        let title = format!("Stage {number} on {}", workers.join(", "));
        [title].into_iter().chain(sum.into_iter().map(Line::show))
    };
    alike.into_iter().flat_map(shown).collect()
}

impl Line {
    fn add(&mut self, other: &Self) {
        for figure in &other.figures {
            match self.figures.iter_mut().find(|own| own.name == figure.name) {
                Some(own) => own.value = own.value.saturating_add(figure.value),
                None => self.figures.push(figure.clone()),
            }
        }
    }

    fn show(self) -> String {
        let figure = |Figure {
                          name,
                          value,
                          is_nanos,
                      }| match is_nanos {
            true => format!("{name}={:.2?}", Duration::from_nanos(value)),
            false => format!("{name}={value}"),
        };
        let figures: Vec<_> = self.figures.into_iter().map(figure).collect();
        format!(
            "{}{}, metrics=[{}]",
            "  ".repeat(self.depth + 1),
            self.text,
            figures.join(", ")
        )
    }
}
