//! Ranks in a Zipfian distribution, by the method of Gray and others, "Quickly Generating
//! Billion-Record Synthetic Databases" (SIGMOD 1994), with YCSB's skew.

use fastrand::Rng;

const SKEW: f64 = 0.99;

/// Later terms of the sum are close enough to its integral.
const SUMMED_TERMS: u64 = 10_000;

pub(super) struct Zipf {
    count: f64,
    zeta: f64,
    zeta_of_two: f64,
    eta: f64,
}

fn zeta(count: u64) -> f64 {
    let summed = count.min(SUMMED_TERMS);
    let integral = |to: u64| (to as f64 + 0.5).powf(1.0 - SKEW) / (1.0 - SKEW);
    let first: f64 = (1..=summed).map(|rank| (rank as f64).powf(-SKEW)).sum();
    first + integral(count) - integral(summed)
}

impl Zipf {
    /// For the ranks below `count`, which is more than two.
    pub(super) fn new(count: u64) -> Self {
        let (zeta, zeta_of_two, count) = (zeta(count), zeta(2), count as f64);
        let eta = (1.0 - (2.0 / count).powf(1.0 - SKEW)) / (1.0 - zeta_of_two / zeta);
        Self { count, zeta, zeta_of_two, eta }
    }

    /// Zero is the most likely.
    pub(super) fn rank(&self, rng: &mut Rng) -> u64 {
        let draw = rng.f64();
        if draw * self.zeta < self.zeta_of_two {
            return u64::from(draw * self.zeta >= 1.0);
        }
        let rank = self.count * (self.eta * (draw - 1.0) + 1.0).powf(1.0 / (1.0 - SKEW));
        rank.min(self.count - 1.0) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_range_of_ranks_gets_its_share() {
        let (count, mut rng) = (1_000_000, Rng::with_seed(1));
        let zipf = Zipf::new(count);
        let ranks = Vec::from_iter((0..100_000).map(|_| zipf.rank(&mut rng)));
        let weight = |ranks: u64| (1..=ranks).map(|rank| (rank as f64).powf(-SKEW)).sum::<f64>();
        for below in [1, 2, 100, 10_000, count] {
            let share = ranks.iter().filter(|rank| **rank < below).count() as f64 / 100_000.0;
            assert!((share - weight(below) / weight(count)).abs() < 0.015, "{below}: {share}");
        }
    }
}
