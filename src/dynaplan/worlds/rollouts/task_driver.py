"""The part of a compiled driver that runs in Python between the tasks of `[world.tasks]`."""

from abc import ABC, abstractmethod

from dynaplan.core.episode_log import EpisodeLog, RolloutSegment
from dynaplan.settings.world import TaskSettings


class TaskDriver(ABC):
    """Splits each segment at the ends of tasks. A subclass sets the task, and takes the steps in compiled code."""

    task_settings: TaskSettings
    random_steps: int
    """The length of the random phase, or 0 if that is given in episodes."""

    def run_segment(self, segment: RolloutSegment, log: EpisodeLog) -> None:
        if segment.is_random_phase:
            self._run_random_segment(segment, log)
            return
        settings, progress = self.task_settings, log.progress
        first_step, first_episode = int(progress["steps"]), int(progress["episodes"])
        step_count = episode_count = 0
        while step_count < segment.max_steps and episode_count < segment.max_episodes:
            task_index, episodes_into_task = divmod(segment.elapsed_episodes + episode_count, settings.every)
            self.set_task(task_index, settings.announced and episodes_into_task == 0 and progress["length"] == 0)
            task_segment = RolloutSegment(
                max_steps=segment.max_steps - step_count,
                max_episodes=min(segment.max_episodes - episode_count, settings.every - episodes_into_task),
                is_random_phase=False,
                elapsed_steps=segment.elapsed_steps + step_count,
                elapsed_episodes=segment.elapsed_episodes + episode_count,
            )
            self.take_steps(task_segment, log)
            step_count, episode_count = int(progress["steps"]) - first_step, int(progress["episodes"]) - first_episode

    @abstractmethod
    def set_task(self, task_index: int, should_announce: bool) -> None:
        """Make task `task_index` the current one, and tell the agent its goal if `should_announce`."""

    @abstractmethod
    def take_steps(self, segment: RolloutSegment, log: EpisodeLog, should_truncate: bool = False) -> None:
        """Take at least one step of `segment`. With `should_truncate` it has one step, which ends the episode."""

    def _run_random_segment(self, segment: RolloutSegment, log: EpisodeLog) -> None:
        """Run a segment of the random phase. It has no goal, so its last step truncates the current episode."""
        if log.progress["steps"] + segment.max_steps != self.random_steps:
            self.take_steps(segment, log)
        elif segment.max_steps > 1:
            self.take_steps(segment._replace(max_steps=segment.max_steps - 1), log)
        else:
            self.take_steps(segment, log, should_truncate=True)
