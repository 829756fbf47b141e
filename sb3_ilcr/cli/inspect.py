"""Show what a set of demonstrations holds, and whether it fits an env."""

import argparse

from sb3_ilcr.cli._options import add_columns_option, add_env_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="demonstrations in any format, or 'bundled'")
    add_env_options(parser, "check that the demonstrations fit this Gymnasium id")
    parser.add_argument("--n-demos", type=int, metavar="N", help="read only the first N demonstrations")
    add_columns_option(parser)
    parser.add_argument(
        "--run-env", action="store_true", help="let the check reset and step a copy of an env of your own"
    )
    pictures = parser.add_argument_group("pictures of one episode")
    pictures.add_argument("--episode", type=int, default=0, metavar="K", help="which one, as listed (default: 0)")
    pictures.add_argument("--gif", metavar="FILE", help="write it as a GIF")
    pictures.add_argument("--fps", type=float, default=30, help="the GIF's steps per second (default: 30)")
    pictures.add_argument("--model", help="plot its energy under this ILCR model: a zip, an RL Zoo folder or a hub id")
    pictures.add_argument("--plot", metavar="FILE", help="where that plot goes (default: energy-K.png)")


def run(args: argparse.Namespace) -> int:
    from contextlib import ExitStack, closing

    from sb3_ilcr.common.gif import save_gif
    from sb3_ilcr.demos import Demonstrations
    from sb3_ilcr.demos.bundled import load_bundled
    from sb3_ilcr.demos.live_env import describe_env
    from sb3_ilcr.recording import inspection
    from sb3_ilcr.recording.models import SavedModel, as_vec_env, load_with_env
    from sb3_ilcr.recording.outputs import check_output
    from sb3_ilcr.recording.pictures import episode_frames, plot_energy

    if args.plot and not args.model:
        raise ValueError("--plot draws a model's energy. Name the model with --model.")
    gif = args.gif and check_output(args.gif, args.overwrite)
    plot = args.model and check_output(args.plot or f"energy-{args.episode}.png", args.overwrite)
    with ExitStack() as stack:

        def open_model(default_env: str | None = None) -> SavedModel:
            options = dict(args.env_kwargs), args.vec_normalize, args.trust_remote_code
            model = load_with_env(args.model, args.env, *options, default_env=default_env)
            stack.callback(model.env.close)
            return model

        # A named env comes first, since its spaces settle how some layouts are read.
        model = open_model() if args.model and args.env else None
        env = (
            model.env
            if model
            else args.env and stack.enter_context(closing(as_vec_env(args.env, dict(args.env_kwargs))))
        )
        if args.files != ["bundled"]:
            # A list would make the one file a single demonstration, however many it holds.
            source = args.files if len(args.files) > 1 else args.files[0]
            demos = Demonstrations.load(source, args.n_demos, args.columns, env=describe_env(env) if env else None)
        elif args.env:
            demos = load_bundled(args.env, args.n_demos)
        else:
            raise ValueError("Name the env whose bundled demonstrations to show, with --env.")
        episode = inspection.select_episode(demos, args.episode)
        print(inspection.summarize(demos))

        if gif:
            save_gif(episode_frames(episode, args.env), gif, args.fps)
            print(f"\nWrote episode {args.episode} to {gif}")
        if args.model and model is None:
            model = open_model(inspection.recorded_env_id(demos))
            env = model.env
        if not env:
            return 0
        fits, verdict = inspection.check_fit(demos, env, args.run_env)
        print(f"\n{verdict}")
        if fits and model:
            energies, threshold = inspection.episode_energies(model, episode)
            plot_energy(energies, threshold, f"Episode {args.episode}", plot)
            print(
                f"\nEpisode {args.episode}: the energy is above the threshold ({threshold:.3g}) on "
                f"{(energies > threshold).sum()} of {len(energies)} steps. Wrote {plot}"
            )
    return int(not fits)
