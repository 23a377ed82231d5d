"""The thesis's Dyna on GrazingWorld in plain NumPy. Prints its steps per second."""

import time

import numpy as np

WALLS = {(1, 0), (1, 2), (2, 0), (2, 1), (2, 2), (2, 6), (2, 8), (3, 6), (3, 7), (3, 8)}
ROWS, COLUMNS, START = 8, 12, 6 * 12 + 2
GAMMA, STEP_SIZE, EPSILON, PLANNING_STEPS = 0.95, 0.9, 0.1, 5


def get_next_state(state, action):
    row, column = np.add(divmod(state, COLUMNS), [(-1, 0), (1, 0), (0, -1), (0, 1)][action]).tolist()
    is_open = 0 <= row < ROWS and 0 <= column < COLUMNS and (row, column) not in WALLS
    return row * COLUMNS + column if is_open else state


def run_dyna(rng):
    next_states = [[get_next_state(state, action) for action in range(4)] for state in range(ROWS * COLUMNS)]
    values, model, visited, step_count = np.zeros((ROWS * COLUMNS, 4)), {}, [], 0

    def update(state, action, reward, discount, next_state):
        values[state, action] += STEP_SIZE * (reward + discount * values[next_state].max() - values[state, action])

    for episode in range(3000):
        schedule_time, is_random = max(episode - 200, 0), episode < 200
        goal_rewards = {13: 100 * (schedule_time // 500 % 2), 31: 50 * ((schedule_time + 250) // 500 % 2), 81: 1}
        state, discount, length = START, GAMMA, 0
        while discount and (is_random or length < 1000):
            if is_random or rng.random() < EPSILON:
                action = rng.integers(4)
            else:
                greedy_actions = np.flatnonzero(values[state] == values[state].max())
                action = greedy_actions[rng.integers(len(greedy_actions))]
            reward, discount, next_state = (
                (goal_rewards[state], 0, state) if state in goal_rewards else (-1, GAMMA, next_states[state][action])
            )
            if state not in model:
                visited.append(state)
            model.setdefault(state, {})[action] = reward, discount, next_state
            if not is_random:
                update(state, action, reward, discount, next_state)
                for state_sample, action_sample in rng.random((PLANNING_STEPS, 2)).tolist():
                    planned_state = visited[int(state_sample * len(visited))]
                    tried_actions = list(model[planned_state])
                    planned_action = tried_actions[int(action_sample * len(tried_actions))]
                    update(planned_state, planned_action, *model[planned_state][planned_action])
            state, length = next_state, length + 1
        step_count += length
    return step_count


start_time = time.perf_counter()
print(sum(run_dyna(np.random.default_rng(seed)) for seed in range(2)) / (time.perf_counter() - start_time))
