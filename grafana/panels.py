"""The kinds of panel that the dashboards use, and what all dashboards have in common."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from grafana_foundation_sdk.builders import barchart, common, dashboard, prometheus, stat, statetimeline, timeseries
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from grafana.promql import Window
from grafana.site import AGENT, Site

Panel = timeseries.Panel | stat.Panel | tables.Panel | barchart.Panel | statetimeline.Panel
AnyPanel = TypeVar("AnyPanel", timeseries.Panel, stat.Panel, tables.Panel, barchart.Panel, statetimeline.Panel)

SOURCE = style.DataSourceRef(type_val="prometheus", uid="${datasource}")
JOB = 'job="$job"'
RANGE = Window("$__range", "$__range_s")
STEP = "$__rate_interval"  # for throughput
SMOOTH = "$window"  # for ratios, which need more events than one step holds
PERCENT, COUNT, PER_SECOND = "percentunit", "short", "cps"
_TAG = "divmon"


class Column(NamedTuple):
    title: str
    query: str
    unit: str = COUNT


def navigation(uid: str, title: str, description: str) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("Dashboards").type(model.DashboardLinkType.DASHBOARDS).tags([_TAG])
    board = dashboard.Dashboard(f"Divergence monitor / {title}").uid(uid).description(description).tags([_TAG])
    return board.link(others.include_vars(True).keep_time(True))


def board(uid: str, title: str, description: str, site: Site, rows: dict[str, list[Panel]]) -> dashboard.Dashboard:
    """`rows` holds the panels under each heading."""
    windows = ["1m", "5m", "15m", "1h", "6h"]
    built = (
        navigation(uid, title, description)
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("job", "divmon_build_info").description("One for each deployment of the monitor."))
        .with_variable(
            dashboard.IntervalVariable("window")
            .label("Window")
            .description("The span over which graphs of ratios are taken.")
            .values(",".join(windows))
            .options([model.VariableOption(window == "5m", window, window) for window in windows])
            .current(model.VariableOption(True, "5m", "5m"))
        )
        .with_variable(dashboard.ConstantVariable("page").description("Where `divmon ui` is.").value(site.page_url))
    )
    number = 0
    for heading, panels in rows.items():
        built.with_row(dashboard.Row(heading).id(number := number + 1))
        for panel in panels:
            built.with_panel(panel.id(number := number + 1))
    return built


def variable(label: str, metric: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({metric}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def to_page(title: str, path: str = "", **query: str) -> dashboard.DashboardLink:
    """A link to the live page. `query` names the Grafana variable that holds each value."""
    asked = "&".join(f"{name}=${{{source}:percentencode}}" for name, source in query.items())
    link = dashboard.DashboardLink(title).type(model.DashboardLinkType.LINK).icon("external link")
    return link.url(f"${{page:raw}}/{path}?{asked}".rstrip("?")).target_blank(True)


def to_sessions(agent: str) -> dashboard.DashboardLink:
    """From a table's row to the sessions that diverged on its tool."""
    return to_page("Sessions that diverged on this tool", "sessions", agent=agent, tool="__data.fields.tool")


def to_agent(agent: str) -> dashboard.DashboardLink:
    kept = "${datasource:queryparam}&${job:queryparam}&${window:queryparam}&${__url_time_range}"
    link = dashboard.DashboardLink("Open this agent").type(model.DashboardLinkType.LINK)
    return link.url(f"/d/{AGENT}?var-agent=${{{agent}:percentencode}}&{kept}")


def figure(title: str, description: str, unit: str, query: str, red_from: float | None = None) -> stat.Panel:
    steps = [model.Threshold(None, "text"), *([] if red_from is None else [model.Threshold(red_from, "red")])]
    panel = (
        _described(stat.Panel(), title, description, 4, 4)
        .unit(unit)
        .decimals(1 if unit in (PERCENT, PER_SECOND, "s") else 3 if unit == "none" else 0)
        .graph_mode(style.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    )
    return panel.no_value("none").with_target(_query(0, query).instant())


def graph(
    title: str, description: str, unit: str, lines: dict[str, str], width: int = 12, stacked: bool = False
) -> timeseries.Panel:
    """`lines` gives each query under its legend."""
    panel = (
        _described(timeseries.Panel(), title, description, width)
        .unit(unit)
        .axis_soft_min(0)
        .legend(_legend())
        .tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI).sort(style.SortOrder.DESCENDING))
        .targets([_query(n, query).legend_format(legend).range() for n, (legend, query) in enumerate(lines.items())])
    )
    return (
        panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL)).fill_opacity(40) if stacked else panel
    )


def timeline(title: str, description: str, legend: str, query: str) -> statetimeline.Panel:
    """A bar for as long as each series exists."""
    return (
        _described(statetimeline.Panel(), title, description, 12)
        .show_value(style.VisibilityMode.NEVER)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("orange"))
        .legend(_legend().show_legend(False))
        .no_value("No episodes")
        .with_target(_query(0, query).legend_format(legend).range())
    )


def table(
    title: str,
    description: str,
    columns: Sequence[Column],
    links: dict[str, list[dashboard.DashboardLink]],
    width: int = 12,
) -> tables.Panel:
    """A row for each set of labels, sorted by the first column. `links` go on the cells of those labels."""
    panel = _joined(_described(tables.Panel(), title, description, width), columns)
    panel.filterable(True).sort_by([common.TableSortByFieldState().display_name(columns[0].title).desc(True)])
    for label, targets in links.items():
        panel.override_by_name(label, [model.DynamicConfigValue("links", [link.build() for link in targets])])
    return panel


def bars(title: str, description: str, label: str, columns: Sequence[Column]) -> barchart.Panel:
    """The columns side by side, for each value of `label`."""
    panel = _joined(_described(barchart.Panel(), title, description, 12), columns)
    in_order = model.DataTransformerConfig("sortBy", options={"sort": [{"field": label}]})
    return panel.with_transformation(in_order).x_field(label).min(0).max(1).fill_opacity(80).legend(_legend())


def _described(panel: AnyPanel, title: str, description: str, width: int, height: int = 8) -> AnyPanel:
    return panel.title(title).description(description).datasource(SOURCE).span(width).height(height)


def _joined(panel: AnyPanel, columns: Sequence[Column]) -> AnyPanel:
    # Grafana calls the value of a lone query `Value`, and that of one among several `Value #A`.
    names = {"Value": columns[0].title}
    for index, column in enumerate(columns):
        panel.with_target(_query(index, column.query).instant().format(PromQueryFormat.TABLE))
        names[f"Value #{_reference(index)}"] = column.title
        look = {"unit": column.unit, "decimals": 1 if column.unit == PERCENT else 0}
        panel.override_by_name(column.title, [model.DynamicConfigValue(*setting) for setting in look.items()])
    organized = {"excludeByName": {"Time": True}, "indexByName": {}, "renameByName": names}
    return panel.transformations(
        [model.DataTransformerConfig("merge", options={}), model.DataTransformerConfig("organize", options=organized)]
    )


def _legend() -> common.VizLegendOptions:
    listed = common.VizLegendOptions().display_mode(style.LegendDisplayMode.LIST)
    return listed.placement(style.LegendPlacement.BOTTOM).show_legend(True)


def _reference(index: int) -> str:
    return chr(ord("A") + index)


def _query(index: int, expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(_reference(index)).datasource(SOURCE).expr(expression)
