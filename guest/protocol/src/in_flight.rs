//! Limits the bytes that are on their way over a network, so that a small call waits little behind
//! them. The limit follows the pace at which they arrive.

use std::time::{Duration, Instant};

/// How long the queue on the way may be.
const TARGET_QUEUE: Duration = Duration::from_millis(200);
const FIRST_LIMIT_BYTES: u64 = 1 << 20;
const MIN_LIMIT_BYTES: u64 = 128 * 1024;
const MAX_LIMIT_BYTES: u64 = 8 << 20;
/// After a rest this long, the network's pace may be another.
const REST: Duration = Duration::from_millis(500);

pub struct InFlight {
    sent_bytes: u64,
    arrived_bytes: u64,
    limit_bytes: u64,
    /// The shortest round trip so far, which is one with no queue.
    quickest: Duration,
    last_arrival: Option<Instant>,
}

/// Says when some bytes left, and how much had arrived by then.
#[derive(Clone, Copy)]
pub struct Departure {
    time: Instant,
    arrived_bytes: u64,
}

impl Default for InFlight {
    fn default() -> Self {
        Self {
            sent_bytes: 0,
            arrived_bytes: 0,
            limit_bytes: FIRST_LIMIT_BYTES,
            quickest: Duration::MAX,
            last_arrival: None,
        }
    }
}

impl InFlight {
    pub fn bytes(&self) -> u64 {
        self.sent_bytes - self.arrived_bytes
    }

    /// `extra_bytes` lets a small message pass the limit.
    pub fn has_room(&self, extra_bytes: u64) -> bool {
        self.bytes() < self.limit_bytes + extra_bytes
    }

    pub fn depart(&mut self, bytes: u64, now: Instant) -> Departure {
        let has_rested = self.last_arrival.is_some_and(|time| now - time >= REST);
        if has_rested && self.bytes() < MIN_LIMIT_BYTES {
            self.limit_bytes = self.limit_bytes.min(FIRST_LIMIT_BYTES);
        }
        self.sent_bytes += bytes;
        Departure {
            time: now,
            arrived_bytes: self.arrived_bytes,
        }
    }

    /// `departure` is that of the last of these bytes.
    pub fn arrive(&mut self, bytes: u64, departure: Departure, now: Instant) {
        self.arrived_bytes += bytes;
        self.last_arrival = Some(now);
        let round_trip = now - departure.time;
        self.quickest = self.quickest.min(round_trip);
        let target = self.quickest + TARGET_QUEUE;
        let carried = u128::from(self.arrived_bytes - departure.arrived_bytes);
        let fitting = carried * target.as_micros() / round_trip.as_micros().max(1);
        let fitting = u64::try_from(fitting).unwrap_or(u64::MAX);
        // A sender with little to send says nothing against the network.
        let limit = if round_trip > target {
            fitting
        } else {
            fitting.max(self.limit_bytes)
        };
        self.limit_bytes = limit.clamp(MIN_LIMIT_BYTES, MAX_LIMIT_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const PIECE_BYTES: u64 = 64 * 1024;

    /// Sends 64 MiB. Gives the longest round trip, and the share of the network's pace that was used.
    fn transfer(
        window: &mut InFlight,
        now: &mut Instant,
        mbit_per_s: u64,
        rtt: Duration,
    ) -> (Duration, f64) {
        let piece_time = Duration::from_micros(PIECE_BYTES * 8 / mbit_per_s);
        let (began, mut busy_until, mut longest) = (*now, *now, Duration::ZERO);
        let (mut on_the_way, mut left) = (VecDeque::new(), 1024);
        loop {
            while left > 0 && window.has_room(0) {
                busy_until = busy_until.max(*now) + piece_time;
                on_the_way.push_back((window.depart(PIECE_BYTES, *now), busy_until + rtt));
                left -= 1;
            }
            let Some((departure, arrival)) = on_the_way.pop_front() else {
                return (longest, (piece_time * 1024).div_duration_f64(*now - began));
            };
            *now = arrival;
            longest = longest.max(arrival - departure.time);
            window.arrive(PIECE_BYTES, departure, arrival);
        }
    }

    #[test]
    fn a_transfer_fills_a_network_and_keeps_its_queue_short() {
        let (mut window, mut now) = (InFlight::default(), Instant::now());
        for mbit_per_s in [1000, 20, 100, 20] {
            let rtt = Duration::from_millis(20);
            let (longest, share) = transfer(&mut window, &mut now, mbit_per_s, rtt);
            assert!(longest.as_millis() < 500, "{longest:?} at {mbit_per_s}");
            assert!(share > 0.9, "{share} at {mbit_per_s}");
            now += REST;
        }
    }
}
