"""Pieces of alert messages, in the template language that Prometheus and Grafana share."""

VALUE = "<value>"  # each engine has its own name for the expression's value


def _part(label: str, text: str) -> str:
    """The text with the label's value for `%`, or nothing where the alert lacks that label."""
    return "{{ with .Labels." + label + " }}" + text.replace("%", "{{ . }}") + "{{ end }}"


def if_known(text: str) -> str:
    """NaN is the one value that differs from itself."""
    return "{{ if eq <value> <value> }}" + text + "{{ end }}"


# `.Labels` rather than `$labels`: some Grafana versions expand `$` in provisioned annotations.
NAME = "{{ .Labels.model }}"
WHERE = NAME + _part("segment", " (%)")
METRIC = WHERE + ": {{ .Labels.metric }}"
GROUP = _part("attribute", " for %") + _part("group", " = %")
WHO = GROUP + _part("class", ", class %") + _part("feature", ", feature %")
JOB = _part("job", " (job %)")
WHY = " ({{ .Labels.reason }})"
NOW = if_known('It is {{ printf "%.3g" <value> }} over {{ .Labels.window }}. ')
PERCENT = "{{ humanizePercentage <value> }}"
DURATION = "{{ humanizeDuration <value> }}"
