//! Online least squares that forgets slowly and stays near a prior until the data say otherwise.

use serde::{Deserialize, Serialize};

/// It keeps the normal equations and improves the weights by one Gauss-Seidel sweep a sample.
/// Unlike recursive least squares, that cannot blow up when the input stays flat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Regression {
    /// Sums of products of inputs: the lower triangle, row by row.
    products: Vec<f32>,
    with_outcome: Vec<f32>,
    /// Each weight's distance from its prior.
    weights: Vec<f32>,
}

pub(super) struct Prior<const N: usize> {
    pub weights: [f32; N],
    /// In units of a sample's squared input.
    pub strength: f32,
    /// The number of samples that it remembers.
    pub memory: f32,
}

impl Regression {
    pub(super) fn predict<const N: usize>(&self, prior: &Prior<N>, inputs: &[f32; N]) -> f32 {
        dot(&prior.weights, inputs) + dot(&self.weights, inputs)
    }

    pub(super) fn learn<const N: usize>(
        &mut self,
        prior: &Prior<N>,
        inputs: &[f32; N],
        outcome: f32,
        weight: f32,
    ) {
        self.products.resize(row(N), 0.0);
        self.with_outcome.resize(N, 0.0);
        self.weights.resize(N, 0.0);
        let keep = 1.0 - 1.0 / prior.memory;
        let outcome = outcome - dot(&prior.weights, inputs);
        // What the weights not yet swept contribute to each equation.
        let mut later = [0.0; N];
        for (i, input) in inputs.iter().enumerate() {
            let products = &mut self.products[row(i)..=row(i) + i];
            for (product, other) in products.iter_mut().zip(inputs) {
                *product = flushed(keep * *product + weight * input * other);
            }
            for (later, product) in later.iter_mut().zip(&products[..i]) {
                *later += product * self.weights[i];
            }
            self.with_outcome[i] = flushed(keep * self.with_outcome[i] + weight * input * outcome);
        }
        for (i, later) in later.iter().enumerate() {
            let products = &self.products[row(i)..=row(i) + i];
            let explained = dot(&products[..i], &self.weights) + later;
            let solved = (self.with_outcome[i] - explained) / (products[i] + prior.strength);
            self.weights[i] = flushed(solved.clamp(-4.0, 4.0));
        }
    }
}

fn row(index: usize) -> usize {
    index * (index + 1) / 2
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Sums that decay for ever would end as subnormal numbers, which are slow to compute with.
pub(super) fn flushed(value: f32) -> f32 {
    if value.abs() < 1e-12 { 0.0 } else { value }
}
