"""`lookonce generate`: add numbered images to a directory."""

import argparse
from contextlib import closing

from lookonce.cli.arguments import get_options
from lookonce.cli.console import escape_control_characters, format_count, logger
from lookonce.cli.inference_arguments import add_inference_arguments
from lookonce.generation.api import GenerationJob
from lookonce.generation.options import GenerationOptions
from lookonce.generation.schedulers import SCHEDULERS

_EPILOG = """examples:
  lookonce generate google/ddpm-cifar10-32 -o generated/ --count 16 --grid
  lookonce generate digits-model/ -o sevens/ --class 7 --count 10
  lookonce generate stable-diffusion/ -o generated/ --prompt "a lighthouse at dusk"
  lookonce generate stable-diffusion/ -o generated/ --image photo.jpg --replace dog --prompt 'a cat'"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument(
        "model", metavar="MODEL", help="a trained model, or a diffusers model's directory or Hugging Face name"
    )
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the directory to add numbered PNGs to")
    parser.add_argument("--count", type=int, metavar="N", help="the number of images (default: 1)")
    parser.add_argument("--seed", type=int, metavar="S", help="the random seed (default: a new one)")
    parser.add_argument(
        "--class", dest="classes", metavar="A,B", action="append", help="the classes to cycle through (default: all)"
    )
    parser.add_argument("--grid", action="store_true", help="also write all images as one grid")
    parser.add_argument(
        "--between", nargs=2, metavar=("A", "B"), help="interpolate between two images, with an autoencoder"
    )
    add_inference_arguments(parser, ["device"])

    group = parser.add_argument_group("diffusion")
    group.add_argument("--steps", type=int, metavar="N", help="the number of denoising steps (default: by model)")
    group.add_argument("--scheduler", metavar="NAME", help=f"{', '.join(SCHEDULERS)} (default: by model)")
    group.add_argument("--strip", action="store_true", help="also write each image's intermediate denoising steps")

    group = parser.add_argument_group("Stable Diffusion")
    group.add_argument("--prompt", metavar="TEXT", help="what to show")
    group.add_argument("--negative-prompt", metavar="TEXT", help="what to avoid")
    group.add_argument("--guidance", type=float, metavar="G", help="the guidance scale (default: 7.5, or 5 for XL)")
    group.add_argument("--size", metavar="WxH", help="in pixels (default: the model's, or that of --image)")
    group.add_argument("--image", metavar="IMAGE", help="the initial image; an autoencoder reconstructs it")
    group.add_argument(
        "--strength", type=float, metavar="S", help="the denoising strength, up to 1 (default: 0.8, or 1 in a mask)"
    )
    group.add_argument("--replace", metavar="A,B", action="append", help="segment these classes, and inpaint them")
    group.add_argument(
        "--mask", metavar="FILE", help="inpaint where this image is white, or in the masks of these saved results"
    )
    group.add_argument("--grow", type=int, metavar="N", help="dilate the mask by this many pixels")


def run(arguments: argparse.Namespace) -> bool:
    option_names = [name for name in vars(arguments) if name in GenerationOptions.__optional_keys__]
    job = GenerationJob(arguments.model, arguments.output, get_options(arguments, option_names))
    if arguments.seed is None and job.is_random:
        logger.info(f"The seed is {job.seed}. --seed {job.seed} generates the same images again.")
    with closing(job.write_images()) as paths:
        for path in paths:
            print(escape_control_characters(path), flush=True)
    logger.info(f"{job.generator.name} generated {format_count(job.count, 'image')}. Wrote {arguments.output}")
    return not job.blocked_count
