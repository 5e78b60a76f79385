//! An application's stages as boxes from left to right, each behind those that it reads or waits for.

use askama::Template;
use askama::filters::HtmlSafe;
use hearth_common::model::ids::AppId;
use hearth_common::view::StageView;

use super::meter::Meter;
use super::{text, words};

const BOX_WIDTH: usize = 208;
const BOX_HEIGHT: usize = 84;
const COLUMN_GAP: usize = 56;
const ROW_GAP: usize = 20;

#[derive(Template)]
#[template(path = "parts/stage_graph.html")]
pub(super) struct StageGraph<'a> {
    app: &'a AppId,
    boxes: Vec<StageBox<'a>>,
    /// SVG paths.
    edges: Vec<String>,
    width: usize,
    height: usize,
}

impl HtmlSafe for StageGraph<'_> {}

struct StageBox<'a> {
    stage: &'a StageView,
    x: usize,
    y: usize,
}

impl<'a> StageGraph<'a> {
    pub(super) fn new(app: &'a AppId, stages: &'a [StageView]) -> Self {
        let place = |(stage, (column, row))| StageBox {
            stage,
            x: column * (BOX_WIDTH + COLUMN_GAP),
            y: row * (BOX_HEIGHT + ROW_GAP),
        };
        let boxes: Vec<StageBox> = stages.iter().zip(cells(stages)).map(place).collect();
        let edges_to = |to: &StageBox| -> Vec<String> {
            to.stage.parents.iter().filter_map(|parent| boxes.get(parent.index())).map(|from| edge(from, to)).collect()
        };
        Self {
            app,
            edges: boxes.iter().flat_map(edges_to).collect(),
            width: boxes.iter().map(|each| each.x + BOX_WIDTH).max().unwrap_or(0),
            height: boxes.iter().map(|each| each.y + BOX_HEIGHT + ROW_GAP / 2 + 1).max().unwrap_or(0),
            boxes,
        }
    }
}

/// Each stage's column and row. Parents come before their readers.
fn cells(stages: &[StageView]) -> Vec<(usize, usize)> {
    let mut cells: Vec<(usize, usize)> = Vec::new();
    let mut next_free_rows = vec![0; stages.len()];
    for stage in stages {
        let parents = || stage.parents.iter().filter_map(|parent| cells.get(parent.index()));
        let column = parents().map(|(column, _)| column + 1).max().unwrap_or(0);
        let row = parents().map(|(_, row)| *row).min().unwrap_or(0).max(next_free_rows[column]);
        next_free_rows[column] = row + 1;
        cells.push((column, row));
    }
    cells
}

/// One that skips columns runs between two rows, so that it seems to touch no box on its way.
fn edge(from: &StageBox, to: &StageBox) -> String {
    let (x, y, end) = (from.x + BOX_WIDTH, from.y + BOX_HEIGHT / 2, to.y + BOX_HEIGHT / 2);
    let bend = |x: usize, y: usize, end: usize| {
        let middle = x + COLUMN_GAP / 2;
        format!("C{middle},{y} {middle},{end} {},{end}", x + COLUMN_GAP)
    };
    if to.x <= x + COLUMN_GAP {
        return format!("M{x},{y}{}", bend(x, y, end));
    }
    let (lane, last_bend) = (from.y + BOX_HEIGHT + ROW_GAP / 2, to.x - COLUMN_GAP);
    format!("M{x},{y}{}H{last_bend}{}", bend(x, y, lane), bend(last_bend, lane, end))
}

#[cfg(test)]
mod tests {
    use hearth_common::model::ids::StageId;

    use super::*;

    #[test]
    fn a_stage_stands_behind_all_its_parents_and_on_no_other() {
        let stage = |parents: &[u32]| StageView {
            id: StageId(0),
            steps: Vec::new(),
            parents: parents.iter().copied().map(StageId).collect(),
            prints: false,
            kept: None,
            state: Default::default(),
            tasks: Default::default(),
        };
        let stages = [stage(&[]), stage(&[]), stage(&[1]), stage(&[1]), stage(&[0, 3])];
        assert_eq!(cells(&stages), [(0, 0), (0, 1), (1, 1), (1, 2), (2, 0)]);
    }
}
