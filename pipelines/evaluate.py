"""Score the model on the validation crops and the test images, and write the report."""

from aurora import stages


def evaluate(settings: stages.Settings) -> str:
    model = stages.load_trained()
    sets, agreements = stages.score_sets(model, settings), stages.score_agreements(model, settings)
    stages.save_reports(model, sets, stages.score_rivals(model, settings), agreements)

    line = (
        "{0}{1}: {psnr:.2f} dB, SSIM {ssim:.4f}; noisy input {input_psnr:.2f} dB, {input_ssim:.4f}"
    )
    lines = [
        line.format(
            each.name, " (seen in training)" * bool(each.seen_in_training), **each.summary()
        )
        for each in sets
    ]
    line = "{0}: agreement {agreement:.3f} dB; noisy input {input_agreement:.3f} dB"
    lines += [line.format(each.name, **each.summary()) for each in agreements]
    lines += {each.caveat for each in agreements if each.caveat}
    return "\n".join([*lines, "Report: reports/report.html"])


if __name__ == "__main__":
    stages.run_stage(evaluate)
