"""Write data/mountain_car.csv: short random episodes of MountainCar-v0 from random starts."""

from pathlib import Path

import gymnasium
import numpy as np

import streamtd as st

LOG = Path(__file__).resolve().parents[1] / "data" / "mountain_car.csv"


class RandomStarts(gymnasium.Wrapper):
    """Mountain car from anywhere short of the goal, at any speed."""

    def __init__(self):
        super().__init__(gymnasium.make("MountainCar-v0"))

    def reset(self, *, seed=None, options=None):
        _, info = super().reset(seed=seed, options=options)
        car = self.unwrapped
        low, high = [car.min_position, -car.max_speed], [car.goal_position, car.max_speed]
        car.state = self.np_random.uniform(low, high)
        return car.state.astype(np.float32), info


def log_mountain_car(output, episodes, seed):
    return st.simulate(
        RandomStarts(), episodes=episodes, max_steps=10, seed=seed, output=output, overwrite=True
    )


if __name__ == "__main__":
    print(log_mountain_car(LOG, episodes=500, seed=0))
