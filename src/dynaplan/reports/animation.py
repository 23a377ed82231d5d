"""Rendering an episode of a trained agent as a GIF."""

import io
from typing import Any

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from dynaplan.core.agent import Agent
from dynaplan.core.errors import InputError
from dynaplan.worlds.world import Environment

MAX_STEPS = 600
CAPTION_HEIGHT = 44


def render_episode_gif(environment: Environment, agent: Agent, reset_result: tuple[Any, dict[str, Any]]) -> bytes:
    """Return a GIF of up to `MAX_STEPS` greedy steps, each captioned with the active option or the action.

    `reset_result` is the (observation, info) pair that `environment.reset` returned.
    """
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 13)
    (observation, info), frames, episode_return, is_done = reset_result, [], 0.0, False
    for step in range(MAX_STEPS + 1):
        action, option = agent.greedy(observation, info.get("action_mask"))
        status = (
            "episode over"
            if is_done
            else f"option: {agent.option_names[option]}"
            if option >= 0
            else f"action {action}"
        )
        frames.append(_render_frame(environment.render(), f"step {step}, return {episode_return:g}\n{status}", font))
        if is_done:
            break
        observation, reward, terminated, truncated, info = environment.step(action)
        episode_return, is_done = episode_return + float(reward), terminated or truncated
    durations = [max(40, min(250, 6000 // len(frames)))] * (len(frames) - 1) + [1500]
    frames[0].save(buffer := io.BytesIO(), "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return buffer.getvalue()


def _render_frame(pixels: Any, caption: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    if not isinstance(pixels, np.ndarray):
        raise InputError(
            f"This world has no render method that returns an array; it returned {type(pixels).__name__}. "
            "Only maps, boards and environments with render_mode='rgb_array' can be watched."
        )
    image = Image.fromarray(pixels.astype(np.uint8))
    frame = Image.new("RGB", (max(image.width, 240), image.height + CAPTION_HEIGHT), "#f0f0f0")
    frame.paste(image)
    ImageDraw.Draw(frame).multiline_text((8, image.height + 5), caption, "black", font)
    return frame.quantize(64, Image.Quantize.FASTOCTREE)
