<?xml version="1.0" encoding="UTF-8"?>
<alto xmlns="http://www.loc.gov/standards/alto/ns-v3#" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:schemaLocation="http://www.loc.gov/standards/alto/ns-v3# http://www.loc.gov/alto/v3/alto-3-0.xsd">
	<Description>
		<MeasurementUnit>pixel</MeasurementUnit>
		<sourceImageInformation>
			<fileName>page1.png</fileName>
		</sourceImageInformation>
		<OCRProcessing ID="OCR_0">
			<ocrProcessingStep>
				<processingSoftware>
					<softwareName>Tesseract</softwareName>
					<softwareVersion>5.5.3</softwareVersion>
				</processingSoftware>
			</ocrProcessingStep>
		</OCRProcessing>
	</Description>
	<Layout>
		<Page WIDTH="1700" HEIGHT="480" PHYSICAL_IMG_NR="0" ID="page_0">
			<PrintSpace HPOS="0" VPOS="0" WIDTH="1700" HEIGHT="480">
				<ComposedBlock ID="cblock_0" HPOS="58" VPOS="65" WIDTH="660" HEIGHT="188">
					<TextBlock ID="block_0" HPOS="58" VPOS="65" WIDTH="660" HEIGHT="188">
						<TextLine ID="line_0" HPOS="58" VPOS="65" WIDTH="611" HEIGHT="38">
							<String ID="string_0" HPOS="58" VPOS="65" WIDTH="70" HEIGHT="31" WC="0.96" CONTENT="The"/><SP WIDTH="13" VPOS="65" HPOS="128"/>
							<String ID="string_1" HPOS="141" VPOS="65" WIDTH="88" HEIGHT="38" WC="0.96" CONTENT="ferry"/><SP WIDTH="13" VPOS="65" HPOS="229"/>
							<String ID="string_2" HPOS="242" VPOS="65" WIDTH="113" HEIGHT="31" WC="0.96" CONTENT="leaves"/><SP WIDTH="13" VPOS="65" HPOS="355"/>
							<String ID="string_3" HPOS="368" VPOS="65" WIDTH="56" HEIGHT="31" WC="0.96" CONTENT="the"/><SP WIDTH="14" VPOS="65" HPOS="424"/>
							<String ID="string_4" HPOS="438" VPOS="65" WIDTH="98" HEIGHT="31" WC="0.96" CONTENT="north"/><SP WIDTH="13" VPOS="65" HPOS="536"/>
							<String ID="string_5" HPOS="549" VPOS="66" WIDTH="74" HEIGHT="37" WC="0.96" CONTENT="pier"/><SP WIDTH="11" VPOS="66" HPOS="623"/>
							<String ID="string_6" HPOS="634" VPOS="68" WIDTH="35" HEIGHT="28" WC="0.96" CONTENT="at"/>
						</TextLine>
						<TextLine ID="line_1" HPOS="61" VPOS="115" WIDTH="630" HEIGHT="38">
							<String ID="string_7" HPOS="61" VPOS="123" WIDTH="113" HEIGHT="27" WC="0.96" CONTENT="seven,"/><SP WIDTH="14" VPOS="123" HPOS="174"/>
							<String ID="string_8" HPOS="188" VPOS="115" WIDTH="66" HEIGHT="31" WC="0.96" CONTENT="and"/><SP WIDTH="14" VPOS="115" HPOS="254"/>
							<String ID="string_9" HPOS="268" VPOS="115" WIDTH="56" HEIGHT="31" WC="0.96" CONTENT="the"/><SP WIDTH="14" VPOS="115" HPOS="324"/>
							<String ID="string_10" HPOS="338" VPOS="115" WIDTH="153" HEIGHT="38" WC="0.6" CONTENT="keeper&#39;s"/><SP WIDTH="13" VPOS="115" HPOS="491"/>
							<String ID="string_11" HPOS="504" VPOS="115" WIDTH="83" HEIGHT="38" WC="0.96" CONTENT="light"/><SP WIDTH="12" VPOS="115" HPOS="587"/>
							<String ID="string_12" HPOS="599" VPOS="116" WIDTH="29" HEIGHT="30" WC="0.93" CONTENT="is"/><SP WIDTH="11" VPOS="116" HPOS="628"/>
							<String ID="string_13" HPOS="639" VPOS="123" WIDTH="52" HEIGHT="23" WC="0.92" CONTENT="ex-"/>
						</TextLine>
						<TextLine ID="line_2" HPOS="61" VPOS="165" WIDTH="657" HEIGHT="38">
							<String ID="string_14" HPOS="61" VPOS="165" WIDTH="191" HEIGHT="38" WC="0.95" CONTENT="tinguished"/><SP WIDTH="13" VPOS="165" HPOS="252"/>
							<String ID="string_15" HPOS="265" VPOS="173" WIDTH="83" HEIGHT="23" WC="0.96" CONTENT="soon"/><SP WIDTH="13" VPOS="173" HPOS="348"/>
							<String ID="string_16" HPOS="361" VPOS="165" WIDTH="93" HEIGHT="31" WC="0.94" CONTENT="after."/><SP WIDTH="15" VPOS="165" HPOS="454"/>
							<String ID="string_17" HPOS="469" VPOS="165" WIDTH="105" HEIGHT="31" WC="0.93" CONTENT="Smith"/><SP WIDTH="14" VPOS="165" HPOS="574"/>
							<String ID="string_18" HPOS="588" VPOS="166" WIDTH="29" HEIGHT="30" WC="0.90" CONTENT="&amp;"/><SP WIDTH="14" VPOS="166" HPOS="617"/>
							<String ID="string_19" HPOS="631" VPOS="166" WIDTH="87" HEIGHT="30" WC="0.96" CONTENT="Sons"/>
						</TextLine>
						<TextLine ID="line_3" HPOS="61" VPOS="215" WIDTH="584" HEIGHT="38">
							<String ID="string_20" HPOS="61" VPOS="215" WIDTH="76" HEIGHT="31" WC="0.96" CONTENT="load"/><SP WIDTH="17" VPOS="215" HPOS="137"/>
							<String ID="string_21" HPOS="154" VPOS="217" WIDTH="39" HEIGHT="29" WC="0.95" CONTENT="14"/><SP WIDTH="14" VPOS="217" HPOS="193"/>
							<String ID="string_22" HPOS="207" VPOS="218" WIDTH="112" HEIGHT="28" WC="0.95" CONTENT="crates"/><SP WIDTH="12" VPOS="218" HPOS="319"/>
							<String ID="string_23" HPOS="331" VPOS="215" WIDTH="38" HEIGHT="31" WC="0.95" CONTENT="of"/><SP WIDTH="10" VPOS="215" HPOS="369"/>
							<String ID="string_24" HPOS="379" VPOS="215" WIDTH="106" HEIGHT="31" WC="0.42" CONTENT="&quot;best&quot;"/><SP WIDTH="15" VPOS="215" HPOS="485"/>
							<String ID="string_25" HPOS="500" VPOS="215" WIDTH="145" HEIGHT="38" WC="0.96" CONTENT="herring."/>
						</TextLine>
					</TextBlock>
				</ComposedBlock>
				<ComposedBlock ID="cblock_1" HPOS="61" VPOS="315" WIDTH="617" HEIGHT="88">
					<TextBlock ID="block_1" HPOS="61" VPOS="315" WIDTH="617" HEIGHT="88">
						<TextLine ID="line_4" HPOS="62" VPOS="315" WIDTH="616" HEIGHT="38">
							<String ID="string_26" HPOS="62" VPOS="315" WIDTH="139" HEIGHT="38" WC="0.96" CONTENT="Nobody"/><SP WIDTH="13" VPOS="315" HPOS="201"/>
							<String ID="string_27" HPOS="214" VPOS="323" WIDTH="43" HEIGHT="23" WC="0.96" CONTENT="on"/><SP WIDTH="13" VPOS="323" HPOS="257"/>
							<String ID="string_28" HPOS="270" VPOS="315" WIDTH="58" HEIGHT="31" WC="0.96" CONTENT="the"/><SP WIDTH="11" VPOS="315" HPOS="328"/>
							<String ID="string_29" HPOS="339" VPOS="323" WIDTH="88" HEIGHT="30" WC="0.96" CONTENT="quay"/><SP WIDTH="13" VPOS="323" HPOS="427"/>
							<String ID="string_30" HPOS="440" VPOS="315" WIDTH="207" HEIGHT="31" WC="0.96" CONTENT="remembers"/><SP WIDTH="11" VPOS="315" HPOS="647"/>
							<String ID="string_31" HPOS="658" VPOS="323" WIDTH="20" HEIGHT="23" WC="0.96" CONTENT="a"/>
						</TextLine>
						<TextLine ID="line_5" HPOS="61" VPOS="365" WIDTH="550" HEIGHT="38">
							<String ID="string_32" HPOS="61" VPOS="365" WIDTH="127" HEIGHT="31" WC="0.96" CONTENT="calmer"/><SP WIDTH="10" VPOS="365" HPOS="188"/>
							<String ID="string_33" HPOS="198" VPOS="366" WIDTH="152" HEIGHT="37" WC="0.96" CONTENT="morning"/><SP WIDTH="14" VPOS="366" HPOS="350"/>
							<String ID="string_34" HPOS="364" VPOS="365" WIDTH="80" HEIGHT="31" WC="0.96" CONTENT="than"/><SP WIDTH="13" VPOS="365" HPOS="444"/>
							<String ID="string_35" HPOS="457" VPOS="365" WIDTH="67" HEIGHT="31" WC="0.96" CONTENT="this"/><SP WIDTH="11" VPOS="365" HPOS="524"/>
							<String ID="string_36" HPOS="535" VPOS="373" WIDTH="76" HEIGHT="23" WC="0.96" CONTENT="one."/>
						</TextLine>
					</TextBlock>
				</ComposedBlock>
				<ComposedBlock ID="cblock_2" HPOS="941" VPOS="65" WIDTH="610" HEIGHT="185">
					<TextBlock ID="block_2" HPOS="941" VPOS="65" WIDTH="610" HEIGHT="185">
						<TextLine ID="line_6" HPOS="941" VPOS="65" WIDTH="609" HEIGHT="38">
							<String ID="string_37" HPOS="941" VPOS="66" WIDTH="51" HEIGHT="30" WC="0.96" CONTENT="On"/><SP WIDTH="13" VPOS="66" HPOS="992"/>
							<String ID="string_38" HPOS="1005" VPOS="65" WIDTH="57" HEIGHT="31" WC="0.95" CONTENT="the"/><SP WIDTH="14" VPOS="65" HPOS="1062"/>
							<String ID="string_39" HPOS="1076" VPOS="65" WIDTH="107" HEIGHT="31" WC="0.95" CONTENT="island"/><SP WIDTH="13" VPOS="65" HPOS="1183"/>
							<String ID="string_40" HPOS="1196" VPOS="65" WIDTH="58" HEIGHT="31" WC="0.96" CONTENT="the"/><SP WIDTH="12" VPOS="65" HPOS="1254"/>
							<String ID="string_41" HPOS="1266" VPOS="65" WIDTH="115" HEIGHT="31" WC="0.95" CONTENT="school"/><SP WIDTH="14" VPOS="65" HPOS="1381"/>
							<String ID="string_42" HPOS="1395" VPOS="73" WIDTH="106" HEIGHT="30" WC="0.96" CONTENT="opens"/><SP WIDTH="13" VPOS="73" HPOS="1501"/>
							<String ID="string_43" HPOS="1514" VPOS="68" WIDTH="36" HEIGHT="28" WC="0.96" CONTENT="at"/>
						</TextLine>
						<TextLine ID="line_7" HPOS="942" VPOS="115" WIDTH="609" HEIGHT="38">
							<String ID="string_44" HPOS="942" VPOS="116" WIDTH="86" HEIGHT="30" WC="0.92" CONTENT="nine,"/><SP WIDTH="16" VPOS="116" HPOS="1028"/>
							<String ID="string_45" HPOS="1044" VPOS="116" WIDTH="45" HEIGHT="30" WC="0.96" CONTENT="Its"/><SP WIDTH="13" VPOS="116" HPOS="1089"/>
							<String ID="string_46" HPOS="1102" VPOS="115" WIDTH="118" HEIGHT="31" WC="0.95" CONTENT="twelve"/><SP WIDTH="13" VPOS="115" HPOS="1220"/>
							<String ID="string_47" HPOS="1233" VPOS="115" WIDTH="109" HEIGHT="38" WC="0.95" CONTENT="pupils"/><SP WIDTH="12" VPOS="115" HPOS="1342"/>
							<String ID="string_48" HPOS="1354" VPOS="115" WIDTH="86" HEIGHT="31" WC="0.95" CONTENT="walk"/><SP WIDTH="12" VPOS="115" HPOS="1440"/>
							<String ID="string_49" HPOS="1452" VPOS="115" WIDTH="99" HEIGHT="38" WC="0.96" CONTENT="along"/>
						</TextLine>
						<TextLine ID="line_8" HPOS="941" VPOS="164" WIDTH="579" HEIGHT="39">
							<String ID="string_50" HPOS="941" VPOS="165" WIDTH="58" HEIGHT="31" WC="0.96" CONTENT="the"/><SP WIDTH="12" VPOS="165" HPOS="999"/>
							<String ID="string_51" HPOS="1011" VPOS="165" WIDTH="109" HEIGHT="34" WC="0.96" CONTENT="shore,"/><SP WIDTH="16" VPOS="165" HPOS="1120"/>
							<String ID="string_52" HPOS="1136" VPOS="169" WIDTH="76" HEIGHT="34" WC="0.95" CONTENT="past"/><SP WIDTH="13" VPOS="169" HPOS="1212"/>
							<String ID="string_53" HPOS="1225" VPOS="165" WIDTH="57" HEIGHT="31" WC="0.95" CONTENT="the"/><SP WIDTH="13" VPOS="165" HPOS="1282"/>
							<String ID="string_54" HPOS="1295" VPOS="164" WIDTH="75" HEIGHT="32" WC="0.96" CONTENT="café"/><SP WIDTH="13" VPOS="164" HPOS="1370"/>
							<String ID="string_55" HPOS="1383" VPOS="165" WIDTH="66" HEIGHT="31" WC="0.96" CONTENT="and"/><SP WIDTH="13" VPOS="165" HPOS="1449"/>
							<String ID="string_56" HPOS="1462" VPOS="165" WIDTH="58" HEIGHT="31" WC="0.96" CONTENT="the"/>
						</TextLine>
						<TextLine ID="line_9" HPOS="941" VPOS="215" WIDTH="564" HEIGHT="35">
							<String ID="string_57" HPOS="941" VPOS="215" WIDTH="54" HEIGHT="31" WC="0.96" CONTENT="old"/><SP WIDTH="14" VPOS="215" HPOS="995"/>
							<String ID="string_58" HPOS="1009" VPOS="215" WIDTH="76" HEIGHT="35" WC="0.95" CONTENT="kiln,"/><SP WIDTH="14" VPOS="215" HPOS="1085"/>
							<String ID="string_59" HPOS="1099" VPOS="215" WIDTH="171" HEIGHT="31" WC="0.96" CONTENT="whatever"/><SP WIDTH="11" VPOS="215" HPOS="1270"/>
							<String ID="string_60" HPOS="1281" VPOS="215" WIDTH="58" HEIGHT="31" WC="0.95" CONTENT="the"/><SP WIDTH="13" VPOS="215" HPOS="1339"/>
							<String ID="string_61" HPOS="1352" VPOS="215" WIDTH="153" HEIGHT="31" WC="0.93" CONTENT="weather,"/>
						</TextLine>
					</TextBlock>
				</ComposedBlock>
				<ComposedBlock ID="cblock_3" HPOS="938" VPOS="315" WIDTH="600" HEIGHT="81">
					<TextBlock ID="block_3" HPOS="938" VPOS="315" WIDTH="600" HEIGHT="81">
						<TextLine ID="line_10" HPOS="938" VPOS="315" WIDTH="600" HEIGHT="35">
							<String ID="string_62" HPOS="938" VPOS="315" WIDTH="70" HEIGHT="31" WC="0.96" CONTENT="The"/><SP WIDTH="13" VPOS="315" HPOS="1008"/>
							<String ID="string_63" HPOS="1021" VPOS="315" WIDTH="64" HEIGHT="31" WC="0.95" CONTENT="last"/><SP WIDTH="13" VPOS="315" HPOS="1085"/>
							<String ID="string_64" HPOS="1098" VPOS="315" WIDTH="81" HEIGHT="31" WC="0.95" CONTENT="boat"/><SP WIDTH="11" VPOS="315" HPOS="1179"/>
							<String ID="string_65" HPOS="1190" VPOS="318" WIDTH="134" HEIGHT="28" WC="0.96" CONTENT="returns"/><SP WIDTH="13" VPOS="318" HPOS="1324"/>
							<String ID="string_66" HPOS="1337" VPOS="318" WIDTH="35" HEIGHT="28" WC="0.96" CONTENT="at"/><SP WIDTH="16" VPOS="318" HPOS="1372"/>
							<String ID="string_67" HPOS="1388" VPOS="316" WIDTH="108" HEIGHT="34" WC="0.96" CONTENT="18:45,"/><SP WIDTH="15" VPOS="316" HPOS="1496"/>
							<String ID="string_68" HPOS="1511" VPOS="315" WIDTH="27" HEIGHT="31" WC="0.96" CONTENT="if"/>
						</TextLine>
						<TextLine ID="line_11" HPOS="941" VPOS="365" WIDTH="451" HEIGHT="31">
							<String ID="string_69" HPOS="941" VPOS="365" WIDTH="58" HEIGHT="31" WC="0.96" CONTENT="the"/><SP WIDTH="12" VPOS="365" HPOS="999"/>
							<String ID="string_70" HPOS="1011" VPOS="365" WIDTH="69" HEIGHT="31" WC="0.95" CONTENT="tide"/><SP WIDTH="12" VPOS="365" HPOS="1080"/>
							<String ID="string_71" HPOS="1092" VPOS="365" WIDTH="116" HEIGHT="31" WC="0.96" CONTENT="allows"/><SP WIDTH="12" VPOS="365" HPOS="1208"/>
							<String ID="string_72" HPOS="1220" VPOS="366" WIDTH="26" HEIGHT="30" WC="0.96" CONTENT="it"/><SP WIDTH="12" VPOS="366" HPOS="1246"/>
							<String ID="string_73" HPOS="1258" VPOS="368" WIDTH="35" HEIGHT="28" WC="0.96" CONTENT="to"/><SP WIDTH="12" VPOS="368" HPOS="1293"/>
							<String ID="string_74" HPOS="1305" VPOS="365" WIDTH="87" HEIGHT="31" WC="0.96" CONTENT="land."/>
						</TextLine>
					</TextBlock>
				</ComposedBlock>
			</PrintSpace>
		</Page>
	</Layout>
</alto>
